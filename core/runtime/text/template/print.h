#pragma once

#include <string_view>

#include "value.h"

// Values as text, the way Python writes them.
namespace trtmc::jinja {

void append_str(Text& text, const Value& value);
void append_repr(Text& text, const Value& value);
void append_hex(Text& text, char32_t code, int digits);

/// `str(value)`, except that Markup stays Markup.
Value to_string(const Value& value);

/// Markup, with HTML's special characters replaced unless `value` is Markup already.
Value escape(const Value& value);

/// `"%.<precision>f" % value`, whatever the locale.
Text fixed_point(double value, std::int64_t precision);

/// `format % values`, for the conversions `%[(key)][-0][width][.precision]` with s, r, d, i or f.
Value format_percent(const Value& format, const Value& values);

/// `format.format(...)`, for the fields `{}`, `{0}` and `{name}`.
Value format_braces(const Value& format, const Items& positional, const Dict& keywords);

}  // namespace trtmc::jinja
