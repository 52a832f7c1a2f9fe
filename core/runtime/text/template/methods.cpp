// The methods of Python's str, list and dict, and of jinja2's loop variable.

#include <algorithm>

#include "access.h"
#include "builtins.h"
#include "operators.h"
#include "print.h"
#include "str.h"

namespace trtmc::jinja {
namespace {

Value strings(const Value& self, const Pieces& pieces, Kind kind = Kind::kList) {
  Items items;
  for (const std::string_view piece : pieces) items.push_back(self.like(piece));
  return Value::sequence(std::move(items), kind);
}

template <Case Style>
Value string_recased(const Value& self) {
  return self.like(recase(self.text(), Style));
}

template <bool (*Holds)(char32_t)>
bool consists_of(const Value& self) {
  return !self.text().empty() && std::ranges::all_of(decode(self.text()), Holds);
}

template <bool (*Holds)(char32_t)>
bool cased_as(const Value& self) {
  Codes codes = decode(self.text());
  std::erase_if(codes, [](char32_t code) { return !is_cased(code); });
  return !codes.empty() && std::ranges::all_of(codes, Holds);
}

template <Ends Where>
Value stripped(const Value& self, const Arguments& arguments) {
  const auto [chars] = arguments.bind("chars");
  if (!chars.is_set()) return self.like(strip(self.text(), Where));
  const std::string_view characters = chars.get().as_string();
  return self.like(strip(self.text(), Where, &characters));
}

template <bool FromRight>
Value split_method(const Value& self, const Arguments& arguments) {
  const auto [separator, maxsplit] = arguments.bind("sep", "maxsplit");
  const std::int64_t limit = maxsplit.get(Value::integer(-1)).as_integer();
  if (!separator.is_set()) return strings(self, split_words(self.text(), limit, FromRight));
  return strings(self, split(self.text(), separator.get().as_string(), limit, FromRight));
}

Value splitlines(const Value& self, const Arguments& arguments) {
  return strings(self, split_lines(self.text(), arguments.bind("keepends")[0].flag()));
}

template <bool FromRight>
Value partition(const Value& self, const Arguments& arguments) {
  const auto [argument] = arguments.bind("sep");
  const std::string_view separator = argument.get().as_string();
  Pieces pieces = split(self.text(), separator, 1, FromRight);
  if (pieces.size() == 2) {
    pieces.insert(pieces.begin() + 1, separator);
  } else {
    pieces.insert(FromRight ? pieces.begin() : pieces.end(), 2, "");
  }
  return strings(self, pieces, Kind::kTuple);
}

/// The arguments of a method that looks for `part` in `self[start:end]`.
struct Window {
  Value part;
  Value text;
  std::int64_t start = 0;
  bool exists = true;  // not even the empty string is found after the end

  Window(const Value& self, const Arguments& arguments) : text(self) {
    const auto [sub, from, to] = arguments.bind("sub", "start", "end");
    part = sub.get();
    if (!from.is_set() && !to.is_set()) return;
    text = slice(self, from.get({}), to.get({}), {});
    if (from.is_set()) start = from.get().as_integer();
    if (start < 0) start = std::max<std::int64_t>(0, start + length(self));
    exists = start <= length(slice(self, {}, to.get({}), {}));
  }
};

template <bool AtEnd>
bool has_affix(std::string_view text, std::string_view affix) {
  scan(affix.size());
  return AtEnd ? text.ends_with(affix) : text.starts_with(affix);
}

template <bool AtEnd>
Value affix_test(const Value& self, const Arguments& arguments) {
  const Window window(self, arguments);
  const Items affixes = window.part.is(Kind::kTuple) ? window.part.as_items() : Items{window.part};
  return Value::boolean(std::ranges::any_of(affixes, [&](const Value& affix) {
    return has_affix<AtEnd>(window.text.text(), affix.as_string()) && window.exists;
  }));
}

template <bool AtEnd>
Value without_affix(const Value& self, const Arguments& arguments) {
  const auto [argument] = arguments.bind("affix");
  const std::string_view affix = argument.get().as_string();
  if (!has_affix<AtEnd>(self.text(), affix)) return self;
  return self.like(self.text().substr(AtEnd ? 0 : affix.size(), self.text().size() - affix.size()));
}

template <bool Last>
Value find(const Value& self, const Arguments& arguments) {
  const Window window(self, arguments);
  const std::size_t at = (Last ? search_last : search)(window.text.text(), window.part.as_string());
  if (at == kNowhere || !window.exists) return Value::integer(-1);
  return Value::integer(window.start + length(Value::string(window.text.text().substr(0, at))));
}

Value string_index(const Value& self, const Arguments& arguments) {
  Value index = find<false>(self, arguments);
  if (index.as_integer() < 0) fault("index() did not find the substring");
  return index;
}

Value string_count(const Value& self, const Arguments& arguments) {
  const Window window(self, arguments);
  const std::string_view part = window.part.as_string();
  if (part.empty()) return Value::integer(window.exists ? length(window.text) + 1 : 0);
  return Value::integer(std::ssize(split(window.text.text(), part, -1, false)) - 1);
}

Value string_replace(const Value& self, const Arguments& arguments) {
  const auto [from, to, count] = arguments.bind("old", "new", "count");
  const Value with = self.is(Kind::kMarkup) ? escape(to.get()) : to.get();
  return self.like(replace(self.text(), from.get().as_string(), with.as_string(),
                           count.get(Value::integer(-1)).as_integer()));
}

Value string_join(const Value& self, const Arguments& arguments) {
  Text text;
  std::string_view separator;
  for (const Value& part : collect(arguments.bind("iterable")[0].get())) {
    text += std::exchange(separator, self.text());
    text += (self.is(Kind::kMarkup) ? escape(part) : part).as_string();
  }
  return self.like(text);
}

Value string_format(const Value& self, const Arguments& arguments) {
  return format_braces(self, arguments.positional, arguments.keywords);
}

Value list_count(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.bind("value")[0].get();
  return Value::integer(
      std::ranges::count_if(self.as_items(), [&](auto& item) { return equal(item, wanted); }));
}

Value list_index(const Value& self, const Arguments& arguments) {
  const auto [value, start, stop] = arguments.bind("value", "start", "stop");
  const std::int64_t first = start.given ? length(slice(self, {}, start.get(), {})) : 0;
  const std::int64_t end = stop.given ? length(slice(self, {}, stop.get(), {})) : length(self);
  for (std::int64_t i = first; i < end; ++i) {
    if (equal(self.as_items()[i], value.get())) return Value::integer(i);
  }
  fault("index() did not find the value");
}

Value copy(const Value& self) {
  return self.is(Kind::kDict) ? Value::dict(self.as_dict()) : Value::sequence(self.as_items());
}

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, otherwise] = arguments.bind("key", "default");
  const Value* found = self.as_dict().find(key.get());
  return found != nullptr ? *found : otherwise.get({});
}

template <Kind View>
Value view_of(const Value& self) {
  return view(self, View);
}

Value cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) fault("loop.cycle() has no items");
  return arguments.positional[self.payload<Loop>().index() % arguments.positional.size()];
}

Value changed(const Value& self, const Arguments& arguments) {
  return Value::boolean(self.payload<Loop>().changed(Value::sequence(arguments.positional)));
}

}  // namespace

Builtins string_methods() {
  static constexpr Builtin kMethods[] = {
      {"capitalize", nullary<string_recased<Case::kCapitalized>>},
      {"count", string_count},
      {"endswith", affix_test<true>},
      {"find", find<false>},
      {"format", string_format},
      {"index", string_index},
      {"isalnum", nullary<consists_of<is_alphanumeric>>},
      {"isalpha", nullary<consists_of<is_alphabetic>>},
      {"isdigit", nullary<consists_of<is_digit>>},
      {"islower", nullary<cased_as<is_lowercase>>},
      {"isspace", nullary<consists_of<is_space>>},
      {"isupper", nullary<cased_as<is_uppercase>>},
      {"join", string_join},
      {"lower", nullary<string_recased<Case::kLower>>},
      {"lstrip", stripped<Ends::kLeft>},
      {"partition", partition<false>},
      {"removeprefix", without_affix<false>},
      {"removesuffix", without_affix<true>},
      {"replace", string_replace},
      {"rfind", find<true>},
      {"rpartition", partition<true>},
      {"rsplit", split_method<true>},
      {"rstrip", stripped<Ends::kRight>},
      {"split", split_method<false>},
      {"splitlines", splitlines},
      {"startswith", affix_test<false>},
      {"strip", stripped<Ends::kBoth>},
      {"title", nullary<string_recased<Case::kTitle>>},
      {"upper", nullary<string_recased<Case::kUpper>>},
  };
  return kMethods;
}

Builtins list_methods() {
  static constexpr Builtin kMethods[] = {
      {"copy", nullary<copy>},
      {"count", list_count},
      {"index", list_index},
  };
  return kMethods;
}

Builtins dict_methods() {
  static constexpr Builtin kMethods[] = {
      {"copy", nullary<copy>},
      {"get", get},
      {"items", nullary<view_of<Kind::kItems>>},
      {"keys", nullary<view_of<Kind::kKeys>>},
      {"values", nullary<view_of<Kind::kValues>>},
  };
  return kMethods;
}

Builtins loop_methods() {
  static constexpr Builtin kMethods[] = {{"changed", changed}, {"cycle", cycle}};
  return kMethods;
}

}  // namespace trtmc::jinja
