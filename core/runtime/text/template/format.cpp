// Python's two kinds of format string, as far as print.h lists them.

#include <algorithm>

#include "access.h"
#include "operators.h"
#include "print.h"
#include "str.h"

namespace trtmc::jinja {
namespace {

[[noreturn]] void unsupported(const Value& format) {
  fault("the format string '", format.text(), "' is malformed or not supported");
}

bool take(std::string_view& text, char character) {
  const bool found = text.starts_with(character);
  if (found) text.remove_prefix(1);
  return found;
}

/// Takes what comes before any of `stops`, or all of `text`.
std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  spend(1 + taken.size() / 8);
  return taken;
}

/// Saturates at a width that is over the memory limit anyway.
std::int64_t take_number(std::string_view& text) {
  std::int64_t number = 0;
  for (; !text.empty() && text[0] >= '0' && text[0] <= '9'; text.remove_prefix(1)) {
    number = std::min<std::int64_t>(number * 10 + (text[0] - '0'), kMaxMemory);
  }
  return number;
}

/// Takes one conversion from `rest`, from its flags on, and appends `value` in that form.
void convert(Text& text, const Value& format, std::string_view& rest, const Value& value) {
  const bool left = take(rest, '-');
  const bool zeros = take(rest, '0');
  const std::int64_t width = take_number(rest);
  const std::int64_t precision = take(rest, '.') ? take_number(rest) : -1;
  Text part;
  bool numeric = true;
  if (take(rest, 'f')) {
    part = fixed_point(value.as_real(), precision < 0 ? 6 : precision);
  } else if (precision < 0 && (take(rest, 'd') || take(rest, 'i'))) {
    part = std::to_string(value.is_integer() ? value.as_integer() : truncate(value.as_real()));
  } else {
    numeric = false;
    const bool repr = take(rest, 'r');
    if (!repr && !take(rest, 's')) unsupported(format);
    (repr ? append_repr : append_str)(part, value);
    Value string = Value::string(std::move(part));
    if (format.is(Kind::kMarkup) && (repr || !value.is(Kind::kMarkup))) string = escape(string);
    part = (precision < 0 ? string : slice(string, {}, Value::integer(precision), {})).text();
  }
  const bool zero_fill = zeros && numeric && !left;
  const Text padding = repeat(zero_fill ? "0" : " ", width - std::ssize(decode(part)));
  text += part.insert(left ? part.size() : zero_fill && part.starts_with('-') ? 1 : 0, padding);
}

}  // namespace

Value format_percent(const Value& format, const Value& values) {
  const Items items = values.is(Kind::kTuple) ? values.as_items() : Items{values};
  std::size_t used = 0;
  Text text;
  scan(format.text().size());
  for (std::string_view rest = format.text(); text += take_until(rest, "%"), take(rest, '%');) {
    if (take(rest, '%')) {
      text += '%';
    } else if (take(rest, '(')) {
      const std::string_view key = take_until(rest, ")");
      if (!take(rest, ')')) unsupported(format);
      const Value* value = values.as_dict().find(key);
      if (value == nullptr) fault("a format string lacks a value for '", key, "'");
      convert(text, format, rest, *value);
      used = items.size();
    } else {
      if (used == items.size()) fault("too few values for the format '", format.text(), "'");
      convert(text, format, rest, items[used++]);
    }
  }
  // Python lets anything with keys or indices, strings and tuples aside, go unused.
  const bool mapping = values.is(Kind::kDict) || values.is(Kind::kList) ||
                       values.is(Kind::kRange) || values.is(Kind::kUndefined);
  if (used < items.size() && !mapping)
    fault("too many values for the format '", format.text(), "'");
  return Value::string(std::move(text), format.kind());
}

Value format_braces(const Value& format, const Items& positional, const Dict& keywords) {
  std::size_t automatic = 0;
  Text text;
  for (std::string_view rest = format.text(); text += take_until(rest, "{}"), !rest.empty();) {
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      text += rest[0];
      rest.remove_prefix(2);
      continue;
    }
    if (!take(rest, '{')) unsupported(format);
    const std::string_view field = take_until(rest, "{}!:.[");
    if (!take(rest, '}')) unsupported(format);
    std::string_view after_digits = field;
    const std::size_t index = field.empty() ? automatic++ : take_number(after_digits);
    const Value* value = !after_digits.empty()       ? keywords.find(field)
                         : index < positional.size() ? &positional[index]
                                                     : nullptr;
    if (value == nullptr) fault("a format string lacks a value for {", field, "}");
    append_str(text, format.is(Kind::kMarkup) ? escape(*value) : *value);
  }
  return Value::string(std::move(text), format.kind());
}

}  // namespace trtmc::jinja
