// The filters on strings, numbers and single values.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "access.h"
#include "builtins.h"
#include "json.h"
#include "operators.h"
#include "print.h"
#include "str.h"

namespace trtmc::jinja {
namespace {

template <Case Style>
Value recased(const Value& self) {
  const Value string = to_string(self);
  return string.like(recase(string.text(), Style));
}

/// Unlike the method, this starts a word only after white space, a hyphen or an opening bracket.
Value title(const Value& self) {
  const auto separates = [](char32_t code) {
    return is_space(code) || std::u32string_view(U"-({[<").find(code) != kNowhere;
  };
  const Codes codes = decode(to_string(self).text());
  Text text;
  for (auto at = codes.begin(); at != codes.end();) {
    const auto end = separates(*at) ? at + 1 : std::find_if(at, codes.end(), separates);
    text += recase(encode({*at}), Case::kUpper);
    text += recase(encode(Codes(at + 1, end)), Case::kLower);
    at = end;
  }
  return Value::string(std::move(text));
}

Value trim(const Value& self, const Arguments& arguments) {
  return find_builtin(string_methods(), "strip")(to_string(self), arguments);
}

Value replaced(const Value& self, const Arguments& arguments) {
  const auto [from, to, count] = arguments.bind("old", "new", "count");
  return Value::string(replace(to_string(self).text(), to_string(from.get()).text(),
                               to_string(to.get()).text(),
                               count.is_set() ? count.get().as_integer() : -1));
}

Text indentation(const Value& width) {
  return width.is_string() ? Text(width.text()) : repeat(" ", width.as_integer());
}

Value indent(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  const Text margin = indentation(width.get(Value::integer(4)));
  const Text ended = Text(self.as_string()) + '\n';
  const Pieces lines = split_lines(ended, false);
  Text text;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) text += '\n';
    if (i == 0 ? first.flag() : blank.flag() || !lines[i].empty()) text += margin;
    text += lines[i];
  }
  return self.like(text);
}

Value format(const Value& self, const Arguments& arguments) {
  const bool named = arguments.keywords.size() != 0;
  if (named && !arguments.positional.empty()) fault("format has both kinds of argument");
  return format_percent(to_string(self), named
                                             ? Value::dict(arguments.keywords)
                                             : Value::sequence(arguments.positional, Kind::kTuple));
}

Value safe(const Value& self) { return Value::string(to_string(self).text(), Kind::kMarkup); }

Value with_default(const Value& self, const Arguments& arguments) {
  const auto [otherwise, boolean] = arguments.bind("default_value", "boolean");
  if (!self.is(Kind::kUndefined) && (!boolean.flag() || truth(self))) return self;
  return otherwise.get(Value::string(Text()));
}

Value tojson(const Value& self, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.flag(), .sort_keys = sort_keys.flag()};
  if (width.is_set()) {
    style.indent = indentation(width.get());
    style.item_separator = ",";
  }
  if (separators.is_set()) {
    const Items pair = collect(separators.get());
    if (pair.size() != 2) fault("tojson has ", pair.size(), " separators and takes 2");
    style.item_separator = pair[0].as_string();
    style.key_separator = pair[1].as_string();
  }
  return Value::string(write_json(self, style));
}

/// A Python number literal as `from_chars` wants it: ASCII, lower case, no plus sign, underscores
/// or outer space. Empty if it cannot be one.
Text plain_number(std::string_view text, bool hexadecimal = false) {
  const Codes codes = decode(strip(text, Ends::kBoth));
  const auto is_part = [&](std::size_t at) {
    return at < codes.size() &&
           (decimal_value(codes[at]) >= 0 || (hexadecimal && is_alphabetic(codes[at])));
  };
  Text plain;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (codes[i] == '_' && i > 0 && is_part(i - 1) && is_part(i + 1)) continue;
    const int digit = decimal_value(codes[i]);
    if (digit < 0 && (codes[i] > '~' || codes[i] == '(')) return {};
    plain += static_cast<char>(digit >= 0 ? '0' + digit : codes[i]);
  }
  if (plain.starts_with('+') && !plain.starts_with("+-")) plain.erase(0, 1);
  return recase(plain, Case::kLower);
}

template <class Number, class... Base>
std::optional<Number> parse(std::string_view text, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  if (error == std::errc::invalid_argument || end != text.end()) return std::nullopt;
  if (error != std::errc()) fault("the number ", text, " is out of range");
  return number;
}

std::optional<double> real_of(const Value& self) {
  if (self.is_string() || self.is(Kind::kBigInteger))
    return parse<double>(plain_number(self.text()));
  if (self.is_number() || self.is(Kind::kUndefined)) return self.as_real();
  return std::nullopt;
}

Value to_float(const Value& self, const Arguments& arguments) {
  const auto [otherwise] = arguments.bind("default");
  const auto real = real_of(self);
  return real ? Value::real(*real) : otherwise.get(Value::real(0));
}

Value to_int(const Value& self, const Arguments& arguments) {
  const auto [otherwise, radix] = arguments.bind("default", "base");
  if (self.is(Kind::kBigInteger)) return self;
  if (self.is_integer()) return Value::integer(self.as_integer());
  if (self.is_string()) {
    const std::int64_t base = radix.get(Value::integer(10)).as_integer();
    if (base < 2 || base > 36) fault("int has the base ", base, " and takes 2 to 36");
    Text digits = plain_number(self.text(), base != 10);
    const std::size_t sign = digits.starts_with('-') ? 1 : 0;
    const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
    if (digits.compare(sign, prefix.size(), prefix) == 0) digits.erase(sign, prefix.size());
    const auto whole = parse<std::int64_t>(digits, static_cast<int>(base));
    if (whole) return Value::integer(*whole);
  }
  const auto real = real_of(self);
  if (real && std::isfinite(*real)) return Value::integer(truncate(*real));
  return otherwise.get(Value::integer(0));
}

Value absolute(const Value& self) {
  if (!self.is_integer()) return Value::real(std::abs(self.as_real()));
  return self.as_integer() < 0 ? negate(self) : Value::integer(self.as_integer());
}

Value rounded(const Value& self, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind("precision", "method");
  const std::int64_t places = precision.get(Value::integer(0)).as_integer();
  const std::string_view way = method.given ? method.get().as_string() : "common";
  const double scale = std::pow(10.0, static_cast<double>(places));
  if (way == "ceil" || way == "floor") {
    const double scaled = self.as_real() * scale;
    const std::int64_t whole = truncate(way == "ceil" ? std::ceil(scaled) : std::floor(scaled));
    return arithmetic("/", Value::integer(whole), Value::real(scale));
  }
  if (way != "common") fault("round has the method '", way, "' and takes common, ceil or floor");
  if (places >= 0) {
    if (self.is_integer()) return Value::integer(self.as_integer());
    // Through decimal digits, which rounds the exact value, halves to even.
    return Value::real(
        *parse<double>(fixed_point(self.as_real(), std::min<std::int64_t>(places, 400))));
  }
  const double unit = std::pow(10.0, std::min(-static_cast<double>(places), 308.0));
  const double result = std::nearbyint(self.as_real() / unit) * unit;
  return self.is_integer() ? Value::integer(truncate(result)) : Value::real(result);
}

}  // namespace

Builtins scalar_filters() {
  static constexpr Builtin kFilters[] = {
      {"abs", nullary<absolute>},
      {"capitalize", nullary<recased<Case::kCapitalized>>},
      {"d", with_default},
      {"default", with_default},
      {"e", nullary<escape>},
      {"escape", nullary<escape>},
      {"float", to_float},
      {"format", format},
      {"indent", indent},
      {"int", to_int},
      {"lower", nullary<recased<Case::kLower>>},
      {"replace", replaced},
      {"round", rounded},
      {"safe", nullary<safe>},
      {"string", nullary<to_string>},
      {"title", nullary<title>},
      {"tojson", tojson},
      {"trim", trim},
      {"upper", nullary<recased<Case::kUpper>>},
  };
  return kFilters;
}

}  // namespace trtmc::jinja
