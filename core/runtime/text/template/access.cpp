#include "access.h"

#include <algorithm>

#include "../utf8.h"
#include "builtins.h"
#include "operators.h"
#include "str.h"

namespace trtmc::jinja {
namespace {

std::optional<Value> python_attribute(const Value& value, std::string_view name) {
  if (value.is(Kind::kUndefined)) value.mismatch({});
  if (value.is(Kind::kNamespace)) {
    const Value* found = value.payload<Dict>().find(name);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (value.is(Kind::kLoop)) {
    if (auto field = value.payload<Loop>().field(name)) return field;
  }
  return bind_method(value, name);
}

/// The byte offset of a code point, or of the end.
std::size_t offset(const Value& string, std::int64_t index) {
  const std::string_view text = string.text();
  if (string.code_points() == text.size()) return index;
  spend(index / 16);
  std::size_t at = 0;
  for (; index > 0; --index) at += utf8::length(text[at]);
  return at;
}

Value substring(const Value& string, std::int64_t start, std::int64_t stop) {
  const std::size_t first = offset(string, start);
  return string.like(string.text().substr(first, offset(string, stop) - first));
}

}  // namespace

bool has_length(const Value& value) { return value.is_iterable() && !value.is(Kind::kGenerator); }

std::int64_t length(const Value& value) {
  if (value.is(Kind::kUndefined)) return 0;
  if (value.is_string()) return static_cast<std::int64_t>(value.code_points());
  if (value.is(Kind::kDict)) return std::ssize(value.as_dict());
  if (!value.has_items()) value.mismatch("a value with a length");
  return std::ssize(value.as_items());
}

Value attribute(const Value& value, std::string_view name) {
  if (auto found = python_attribute(value, name)) return *std::move(found);
  const Value* found = value.is(Kind::kDict) ? value.as_dict().find(name) : nullptr;
  return found != nullptr ? *found : Value::undefined(name);
}

Value item(const Value& value, const Value& key) {
  if (value.is(Kind::kUndefined)) value.mismatch({});
  if (value.is(Kind::kDict) && is_hashable(key)) {
    if (const Value* found = value.as_dict().find(key)) return *found;
  }
  if (key.is_string()) {
    auto found = python_attribute(value, key.text());
    return found ? *std::move(found) : Value::undefined(key.text());
  }
  if (!key.is_integer()) return Value::undefined("an item");
  if (value.is_string() || value.is_indexed()) {
    const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? length(value) : 0);
    if (index >= 0 && index < length(value)) {
      return value.is_string() ? substring(value, index, index + 1) : value.as_items()[index];
    }
  }
  return Value::undefined("item " + std::to_string(key.as_integer()));
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_string() && !value.is_indexed()) value.mismatch("a string or a list to slice");
  const std::int64_t size = length(value);
  const std::int64_t stride =
      step.is(Kind::kNone) ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) fault("a slice has a step of zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto bound = [&](const Value& given, std::int64_t otherwise) {
    if (given.is(Kind::kNone)) return otherwise;
    return std::clamp(given.as_integer() + (given.as_integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t first = bound(start, stride > 0 ? low : high);
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  const auto pick = [&](const auto& from) {
    std::remove_cvref_t<decltype(from)> picked;
    for (auto i = first; stride > 0 ? i < end : i > end; i += stride) picked.push_back(from[i]);
    return picked;
  };
  if (!value.is_string()) return Value::sequence(pick(value.as_items()), value.kind());
  if (stride == 1) return substring(value, first, std::max(first, end));
  return value.like(encode(pick(decode(value.text()))));
}

Cursor iterate(const Value& value) {
  if (!value.is_iterable()) value.mismatch("something to iterate over");
  return [value, at = std::size_t{0}]() mutable -> std::optional<Value> {
    const Descent descent;
    if (value.is(Kind::kGenerator)) return value.payload<Cursor>()();
    if (value.is_string()) {
      if (at == value.text().size()) return std::nullopt;
      const std::string_view character = value.text().substr(at, utf8::length(value.text()[at]));
      at += character.size();
      return Value::string(character);
    }
    if (std::cmp_equal(at, length(value))) return std::nullopt;
    if (value.has_items()) return value.as_items()[at++];
    return value.as_dict().begin()[static_cast<std::ptrdiff_t>(at++)].first;
  };
}

Items collect(const Value& value) {
  if (value.has_items()) return value.as_items();
  Items items;
  const Cursor next = iterate(value);
  while (auto found = next()) items.push_back(*std::move(found));
  return items;
}

Value generator(Cursor next, int nesting) {
  // std::function allocates its closure itself, so an equal weight is counted beside it.
  struct Weighted {
    Cursor next;
    char closure[512];
  };
  const auto owner = share<Weighted>();
  owner->next = std::move(next);
  return Value::object(Kind::kGenerator, std::shared_ptr<Cursor>(owner, &owner->next), nesting);
}

Value view(const Value& dict, Kind kind) {
  Items items;
  for (const auto& [key, value] : dict.as_dict()) {
    if (kind == Kind::kItems) {
      items.push_back(Value::sequence({key, value}, Kind::kTuple));
    } else {
      items.push_back(kind == Kind::kKeys ? key : value);
    }
  }
  return Value::sequence(std::move(items), kind);
}

bool Loop::read_ahead() {
  auto found = next_ ? next_() : std::nullopt;
  if (!found) return false;
  ahead_.push_back(*std::move(found));
  return true;
}

std::optional<Value> Loop::advance() {
  if (ahead_.empty() && !read_ahead()) return std::nullopt;
  previous_ = std::exchange(current_, std::move(ahead_.front()));
  ahead_.pop_front();
  ++index_;
  return current_;
}

std::optional<Value> Loop::field(std::string_view name) {
  if (name == "index0") return Value::integer(index_);
  if (name == "index") return Value::integer(index_ + 1);
  if (name == "first") return Value::boolean(index_ == 0);
  if (name == "depth0") return Value::integer(0);
  if (name == "depth") return Value::integer(1);
  if (name == "previtem") return previous_;
  if (name == "last" || name == "nextitem") {
    const bool more = !ahead_.empty() || read_ahead();
    if (name == "last") return Value::boolean(!more);
    return more ? std::optional(ahead_.front()) : std::nullopt;
  }
  if (name != "length" && name != "revindex" && name != "revindex0") return std::nullopt;
  while (read_ahead()) {
  }
  const std::int64_t left = std::ssize(ahead_);
  return Value::integer(name == "revindex0" ? left : left + 1 + (name == "length" ? index_ : 0));
}

bool Loop::changed(const Value& value) {
  if (!next_) fault("loop.changed() was called after its loop ended");
  if (last_changed_ && equal(*last_changed_, value)) return false;
  last_changed_ = value;
  return true;
}

void Loop::close() noexcept {
  next_ = nullptr;
  ahead_.clear();
  previous_ = current_ = last_changed_ = std::nullopt;
}

}  // namespace trtmc::jinja
