// The filters on lists, dicts and generators.

#include <algorithm>
#include <charconv>

#include "access.h"
#include "builtins.h"
#include "operators.h"
#include "print.h"
#include "str.h"

namespace trtmc::jinja {
namespace {

/// Follows an `attribute` argument such as "function.name" or "content.0". None is the item itself.
Value follow(Value value, const Value& path, const Value& otherwise = {}) {
  const auto step = [&](const Value& key) {
    value = item(value, key);
    if (value.is(Kind::kUndefined) && !otherwise.is(Kind::kNone)) value = otherwise;
  };
  if (path.is_string()) {
    for (const std::string_view part : split(path.text(), ".", -1, false)) {
      std::uint32_t index = 0;
      const auto [end, error] = std::from_chars(part.begin(), part.end(), index);
      step(error == std::errc() && end == part.end() ? Value::integer(index) : Value::string(part));
    }
  } else if (!path.is(Kind::kNone)) {
    step(path);
  }
  return value;
}

Value sort_key(const Value& value, const Value& path, bool case_sensitive) {
  Value key = follow(value, path);
  if (case_sensitive || !key.is_string()) return key;
  return Value::string(recase(key.text(), Case::kLower));
}

template <class Key>
Value sorted(const Value& values, bool reverse, Key key_of) {
  Vector<std::pair<Value, Value>> keyed;
  for (const Value& value : collect(values)) keyed.emplace_back(key_of(value), value);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return compare(reverse ? ">" : "<", a.first, b.first);
  });
  Items items;
  for (auto& [key, value] : keyed) items.push_back(std::move(value));
  return Value::sequence(std::move(items));
}

Value sort(const Value& self, const Arguments& arguments) {
  const auto [reverse, case_sensitive, attribute] =
      arguments.bind("reverse", "case_sensitive", "attribute");
  Items paths{attribute.get({})};
  if (paths[0].is_string()) {
    paths.clear();
    for (const std::string_view path : split(attribute.get().text(), ",", -1, false)) {
      paths.push_back(Value::string(path));
    }
  }
  return sorted(self, reverse.flag(), [&](const Value& value) {
    Items keys;
    for (const Value& path : paths) keys.push_back(sort_key(value, path, case_sensitive.flag()));
    return Value::sequence(std::move(keys));
  });
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.bind("case_sensitive", "by", "reverse");
  const std::string_view part = by.given ? by.get().as_string() : "key";
  if (part != "key" && part != "value") fault("dictsort sorts by key or value, not by ", part);
  return sorted(view(self, Kind::kItems), reverse.flag(), [&](const Value& pair) {
    return sort_key(pair, Value::integer(part == "key" ? 0 : 1), case_sensitive.flag());
  });
}

template <bool Greatest>
Value extreme(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, attribute] = arguments.bind("case_sensitive", "attribute");
  Value best = Value::undefined("the extreme of an empty sequence");
  std::optional<Value> best_key;
  for (const Value& value : collect(self)) {
    Value key = sort_key(value, attribute.get({}), case_sensitive.flag());
    if (best_key && !compare(Greatest ? ">" : "<", key, *best_key)) continue;
    best = value;
    best_key = std::move(key);
  }
  return best;
}

/// A generator of what `step` makes of each item of `source`, less those for which it gives
/// nothing. As in Python, no work is done and nothing fails until an item is wanted.
template <class Step>
Value lazily(const Value& source, const Arguments& arguments, Step step) {
  auto next = [source, arguments, step, cursor = Cursor()]() mutable -> std::optional<Value> {
    if (!cursor) cursor = iterate(source);
    while (const auto value = cursor()) {
      if (auto result = step(*value, arguments)) return result;
    }
    return std::nullopt;
  };
  return generator(std::move(next), std::max(source.nesting(), arguments.nesting()));
}

Value one_pass(const Value& values) { return generator(iterate(values), values.nesting()); }

/// `map` and `select` take any false value, None too, for an empty sequence.
Value or_empty(const Value& value) { return truth(value) ? value : Value::sequence({}); }

/// Calls the filter or test that the argument at `at` names, with the arguments after it.
Value call_named(bool filter, const Value& self, const Arguments& arguments, std::ptrdiff_t at) {
  const Descent descent;
  const Items& all = arguments.positional;
  const std::string_view name = all[at].as_string();
  const Native call = filter ? find_filter(name) : find_builtin(tests(), name);
  if (call == nullptr) fault("the ", filter ? "filter '" : "test '", name, "' is not supported");
  return call(self, {Items(all.begin() + at + 1, all.end()), arguments.keywords});
}

Value map(const Value& self, const Arguments& arguments) {
  return lazily(or_empty(self), arguments, [](const Value& value, const Arguments& given) {
    if (!given.positional.empty()) return std::optional(call_named(true, value, given, 0));
    const auto [attribute, otherwise] = given.bind("attribute", "default");
    return std::optional(follow(value, attribute.get(), otherwise.get({})));
  });
}

template <bool Keep, bool ByAttribute>
Value choose(const Value& self, const Arguments& arguments) {
  return lazily(or_empty(self), arguments, [](const Value& value, const Arguments& given) {
    if (ByAttribute && given.positional.empty()) fault("a filter lacks the name of an attribute");
    constexpr std::ptrdiff_t kTest = ByAttribute ? 1 : 0;
    Value subject = ByAttribute ? follow(value, given.positional[0]) : value;
    if (std::ssize(given.positional) > kTest) subject = call_named(false, subject, given, kTest);
    return truth(subject) == Keep ? std::optional(value) : std::nullopt;
  });
}

/// Eager, so that no generator gains references after it is made: they could form a cycle.
Value unique(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, attribute] = arguments.bind("case_sensitive", "attribute");
  Dict firsts;
  for (const Value& value : collect(self)) {
    const Value key = sort_key(value, attribute.get({}), case_sensitive.flag());
    if (firsts.find(key) == nullptr) firsts.set(key, value);
  }
  return one_pass(view(Value::dict(std::move(firsts)), Kind::kValues));
}

Value items(const Value& self) {
  return one_pass(self.is(Kind::kUndefined) ? self : view(self, Kind::kItems));
}

Value reverse(const Value& self) {
  if (self.is_string()) return slice(self, {}, {}, Value::integer(-1));
  Items all = collect(self);
  std::ranges::reverse(all);
  Value list = Value::sequence(std::move(all));
  return self.is(Kind::kGenerator) ? list : one_pass(list);
}

Value first(const Value& self) {
  const auto found = iterate(self)();
  return found ? *found : Value::undefined("the first item of an empty sequence");
}

Value last(const Value& self) {
  if (length(self) == 0) return Value::undefined("the last item of an empty sequence");
  if (self.is_string()) return item(self, Value::integer(-1));
  return self.has_items() ? self.as_items().back() : std::prev(self.as_dict().end())->first;
}

Value count(const Value& self) { return Value::integer(length(self)); }

Value list(const Value& self) { return Value::sequence(collect(self)); }

Value join(const Value& self, const Arguments& arguments) {
  const auto [between, attribute] = arguments.bind("d", "attribute");
  const Value separator = to_string(between.get(Value::string(Text())));
  Text text;
  std::string_view before;
  for (const Value& value : collect(self)) {
    text += std::exchange(before, separator.text());
    append_str(text, follow(value, attribute.get({})));
  }
  return Value::string(std::move(text));
}

Value sum(const Value& self, const Arguments& arguments) {
  const auto [attribute, start] = arguments.bind("attribute", "start");
  Value total = start.get(Value::integer(0));
  if (total.is_string()) total.mismatch("a number or a list to start a sum");
  for (const Value& value : collect(self)) {
    total = arithmetic("+", total, follow(value, attribute.get({})));
  }
  return total;
}

}  // namespace

Builtins sequence_filters() {
  static constexpr Builtin kFilters[] = {
      {"count", nullary<count>},
      {"dictsort", dictsort},
      {"first", nullary<first>},
      {"items", nullary<items>},
      {"join", join},
      {"last", nullary<last>},
      {"length", nullary<count>},
      {"list", nullary<list>},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", choose<false, false>},
      {"rejectattr", choose<false, true>},
      {"reverse", nullary<reverse>},
      {"select", choose<true, false>},
      {"selectattr", choose<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return kFilters;
}

}  // namespace trtmc::jinja
