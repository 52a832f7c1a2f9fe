#include "value.h"

#include <algorithm>
#include <bit>

#include "../utf8.h"
#include "operators.h"

namespace trtmc::jinja {

Value Value::undefined(std::string_view name) { return string(name, Kind::kUndefined); }

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.kind_ = Kind::kBool;
  return result;
}

Value Value::integer(std::int64_t value) {
  Value result;
  result.kind_ = Kind::kInteger;
  result.bits_ = value;
  return result;
}

Value Value::real(double value) {
  Value result = integer(std::bit_cast<std::int64_t>(value));
  result.kind_ = Kind::kFloat;
  return result;
}

Value Value::string(Text text, Kind kind) {
  std::size_t count = 0;
  for (const char byte : std::string_view(text)) count += utf8::is_continuation(byte) ? 0 : 1;
  Value result;
  result.kind_ = kind;
  result.payload_ = share<Characters>(Characters{std::move(text), count});
  return result;
}

Value Value::string(std::string_view text, Kind kind) { return string(Text(text), kind); }

Value Value::sequence(Items items, Kind kind) {
  int nesting = 0;
  for (const Value& item : items) nesting = std::max(nesting, item.nesting_);
  return object(kind, share<Items>(std::move(items)), nesting);
}

Value Value::dict(Dict entries) {
  int nesting = 0;
  for (const auto& [key, item] : entries)
    nesting = std::max({nesting, key.nesting_, item.nesting_});
  return object(Kind::kDict, share<Dict>(std::move(entries)), nesting);
}

Value Value::object(Kind kind, std::shared_ptr<void> payload, int nesting) {
  if (nesting >= kMaxNesting)
    fault("a value is nested beyond the limit of ", kMaxNesting, " levels");
  Value result;
  result.kind_ = kind;
  result.nesting_ = nesting + 1;
  result.payload_ = std::move(payload);
  return result;
}

bool Value::is_same(const Value& other) const {
  return kind_ == other.kind_ && bits_ == other.bits_ && payload_ == other.payload_;
}

std::string_view Value::type_name() const {
  static constexpr std::string_view kNames[] = {
      "Undefined",   "None",       "bool",      "int",   "float",     "int beyond 64 bits",
      "str",         "Markup",     "list",      "tuple", "range",     "dict_keys",
      "dict_values", "dict_items", "generator", "dict",  "Namespace", "LoopContext",
      "Macro",       "function"};
  static_assert(std::size(kNames) == static_cast<std::size_t>(Kind::kFunction) + 1);
  return kNames[static_cast<std::size_t>(kind_)];
}

void Value::mismatch(std::string_view expected) const {
  if (is(Kind::kUndefined)) fault("'", text(), "' is undefined");
  fault("expected ", expected, " and found ", type_name());
}

std::int64_t Value::as_integer() const {
  if (!is_integer()) mismatch("an integer");
  return bits_;
}

double Value::as_real() const {
  if (!is_number()) mismatch("a number");
  return is(Kind::kFloat) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

std::string_view Value::as_string() const {
  if (!is_string()) mismatch("a string");
  return text();
}

const Items& Value::as_items() const {
  if (!has_items()) mismatch("a list");
  return payload<Items>();
}

const Dict& Value::as_dict() const {
  if (!is(Kind::kDict)) mismatch("a dict");
  return payload<Dict>();
}

Value Value::like(std::string_view text) const {
  return string(text, is(Kind::kMarkup) ? Kind::kMarkup : Kind::kString);
}

std::optional<std::size_t> Dict::position(std::string_view key) const {
  scan(key.size() * std::bit_width(size()));
  const auto found = index_.find(key);
  return found == index_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::size_t> Dict::position(const Value& key) const {
  if (key.is_string()) return position(key.text());
  if (!is_hashable(key)) key.mismatch("a dict key");
  for (std::size_t i = 0; i < size(); ++i) {
    if (equal(entries_[i].first, key)) return i;
  }
  return std::nullopt;
}

const Value* Dict::find(std::string_view key) const {
  const auto at = position(key);
  return at ? &entries_[*at].second : nullptr;
}

const Value* Dict::find(const Value& key) const {
  const auto at = position(key);
  return at ? &entries_[*at].second : nullptr;
}

void Dict::set(const Value& key, Value value) {
  if (const auto at = position(key)) {
    entries_[*at].second = std::move(value);
    return;
  }
  entries_.emplace_back(key, std::move(value));
  if (key.is_string()) index_.emplace(key.text(), size() - 1);
}

}  // namespace trtmc::jinja
