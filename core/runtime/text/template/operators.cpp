#include "operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "access.h"
#include "print.h"
#include "str.h"

namespace trtmc::jinja {
namespace {

[[noreturn]] void overflow() { fault("an integer does not fit in 64 bits"); }

[[noreturn]] void unsupported(std::string_view symbol, const Value& left, const Value& right) {
  if (left.is(Kind::kUndefined)) left.mismatch({});
  if (right.is(Kind::kUndefined)) right.mismatch({});
  fault("'", symbol, "' does not apply to ", left.type_name(), " and ", right.type_name());
}

/// Holds any integer or float exactly, so that the two compare as they do in Python.
long double exact(const Value& number) {
  if (number.is_integer()) return static_cast<long double>(number.as_integer());
  return number.as_real();
}

bool is_list_or_tuple(const Value& value) {
  return value.is(Kind::kList) || value.is(Kind::kTuple);
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return search(container.text(), item.as_string()) != kNowhere;
  if (container.is(Kind::kDict)) return container.as_dict().find(item) != nullptr;
  const Cursor next = iterate(container);
  while (const auto candidate = next()) {
    if (equal(*candidate, item)) return true;
  }
  return false;
}

std::partial_ordering order(std::string_view symbol, const Value& left, const Value& right) {
  const Descent descent;
  if (left.is_number() && right.is_number()) return exact(left) <=> exact(right);
  if (left.is_string() && right.is_string()) {
    scan(std::min(left.text().size(), right.text().size()));
    return left.text() <=> right.text();  // UTF-8 sorts as its code points do
  }
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) unsupported(symbol, left, right);
  const auto [a, b] = std::ranges::mismatch(left.as_items(), right.as_items(), equal);
  if (a != left.as_items().end() && b != right.as_items().end()) return order(symbol, *a, *b);
  return left.as_items().size() <=> right.as_items().size();
}

Value real_arithmetic(std::string_view symbol, double a, double b) {
  if (symbol == "+") return Value::real(a + b);
  if (symbol == "-") return Value::real(a - b);
  if (symbol == "*") return Value::real(a * b);
  if (symbol == "**") {
    const double power = std::pow(a, b);
    if (!std::isfinite(power) && std::isfinite(a) && std::isfinite(b)) {
      fault(a, " ** ", b, " is not a finite real number");
    }
    return Value::real(power);
  }
  if (b == 0) fault("division by zero");
  if (symbol == "/") return Value::real(a / b);
  spend(32);  // fmod takes a turn for each bit between the exponents
  const double rest = std::fmod(a, b);
  const bool wraps = rest != 0 && (rest < 0) != (b < 0);
  if (symbol == "%") return Value::real(std::copysign(wraps ? rest + b : rest, b));
  return Value::real(std::copysign(std::round((a - rest) / b) - (wraps ? 1 : 0), a / b));
}

Value integer_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  if (symbol == "+") {
    if (__builtin_add_overflow(a, b, &result)) overflow();
  } else if (symbol == "-") {
    if (__builtin_sub_overflow(a, b, &result)) overflow();
  } else if (symbol == "*") {
    if (__builtin_mul_overflow(a, b, &result)) overflow();
  } else if (symbol == "/" || (symbol == "**" && b < 0)) {
    return real_arithmetic(symbol, static_cast<double>(a), static_cast<double>(b));
  } else if (symbol == "**") {
    for (; b > 0; b /= 2) {
      if (b % 2 == 1 && __builtin_mul_overflow(result, a, &result)) overflow();
      if (b > 1 && __builtin_mul_overflow(a, a, &a)) overflow();
    }
  } else {
    if (b == 0) fault("division by zero");
    if (b == -1) return symbol == "%" ? Value::integer(0) : negate(Value::integer(a));
    const bool wraps = a % b != 0 && (a < 0) != (b < 0);
    result = symbol == "%" ? a % b + (wraps ? b : 0) : a / b - (wraps ? 1 : 0);
  }
  return Value::integer(result);
}

Value repeated(const Value& value, std::int64_t count) {
  if (value.is_string()) return Value::string(repeat(value.text(), count), value.kind());
  const Items& part = value.as_items();
  Items items;
  for (; count > 0 && !part.empty(); --count) items.insert(items.end(), part.begin(), part.end());
  return Value::sequence(std::move(items), value.kind());
}

Value joined(const Value& left, const Value& right) {
  if (!left.is_string()) {
    Items items = left.as_items();
    items.insert(items.end(), right.as_items().begin(), right.as_items().end());
    return Value::sequence(std::move(items), left.kind());
  }
  if (left.kind() != right.kind()) return joined(escape(left), escape(right));
  Text text;
  text.reserve(left.text().size() + right.text().size());
  text.append(left.text()).append(right.text());
  return Value::string(std::move(text), left.kind());
}

}  // namespace

bool truth(const Value& value) {
  if (value.is(Kind::kUndefined) || value.is(Kind::kNone)) return false;
  if (value.is_number()) return value.as_real() != 0;
  return !has_length(value) || length(value) != 0;
}

bool is_hashable(const Value& value) {
  const Descent descent;
  if (value.is(Kind::kTuple)) return std::ranges::all_of(value.as_items(), is_hashable);
  return !value.is(Kind::kList) && !value.is(Kind::kDict) && !value.is(Kind::kKeys) &&
         !value.is(Kind::kItems);
}

bool equal(const Value& left, const Value& right) {
  const Descent descent;
  if (left.is_number() && right.is_number()) return exact(left) == exact(right);
  if (left.is_string() && right.is_string()) {
    if (left.text().size() == right.text().size()) scan(left.text().size());
    return left.text() == right.text();
  }
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kUndefined) || left.is_same(right)) return true;
  if (left.is(Kind::kBigInteger)) return left.text() == right.text();
  if (left.is_indexed()) return std::ranges::equal(left.as_items(), right.as_items(), equal);
  if (left.is(Kind::kKeys) || left.is(Kind::kItems)) {
    return length(left) == length(right) &&
           std::ranges::all_of(left.as_items(), [&](auto& item) { return contains(right, item); });
  }
  if (!left.is(Kind::kDict) || length(left) != length(right)) return false;
  return std::ranges::all_of(left.as_dict(), [&](const Dict::Entry& entry) {
    const Value* other = right.as_dict().find(entry.first);
    return other != nullptr && equal(entry.second, *other);
  });
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return equal(left, right);
  if (symbol == "!=") return !equal(left, right);
  if (symbol == "in") return contains(right, left);
  if (symbol == "not in") return !contains(right, left);
  const std::partial_ordering result = order(symbol, left, right);
  if (symbol == "<") return std::is_lt(result);
  if (symbol == "<=") return std::is_lteq(result);
  return symbol == ">" ? std::is_gt(result) : std::is_gteq(result);
}

Value arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) {
    return integer_arithmetic(symbol, left.as_integer(), right.as_integer());
  }
  if (left.is_number() && right.is_number()) {
    return real_arithmetic(symbol, left.as_real(), right.as_real());
  }
  if (symbol == "+") {
    if (left.is_string() && right.is_string()) return joined(left, right);
    if (is_list_or_tuple(left) && left.kind() == right.kind()) return joined(left, right);
  } else if (symbol == "*") {
    const auto& [part, count] = left.is_integer() ? std::pair(right, left) : std::pair(left, right);
    if (part.is_string() || is_list_or_tuple(part)) return repeated(part, count.as_integer());
  } else if (symbol == "%" && left.is_string()) {
    return format_percent(left, right);
  }
  unsupported(symbol, left, right);
}

Value negate(const Value& value) {
  if (value.is_integer()) return integer_arithmetic("-", 0, value.as_integer());
  return Value::real(-value.as_real());
}

std::int64_t truncate(double value) {
  if (!(value >= -0x1p63 && value < 0x1p63)) overflow();
  return static_cast<std::int64_t>(value);
}

}  // namespace trtmc::jinja
