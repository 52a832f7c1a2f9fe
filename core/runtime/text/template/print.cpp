#include "print.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "str.h"

namespace trtmc::jinja {
namespace {

void append_real(Text& text, double value) {
  if (std::isnan(value)) {
    text += "nan";
    return;
  }
  const double size = std::abs(value);
  const bool plain = size == 0 || (size >= 1e-4 && size < 1e16);
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  char buffer[32];
  const std::string_view digits(buffer, std::to_chars(buffer, std::end(buffer), value, format).ptr);
  text += digits;
  if (plain && digits.find('.') == kNowhere) text += ".0";
}

void append_quoted(Text& text, std::string_view string) {
  const char quote = string.find('\'') != kNowhere && string.find('"') == kNowhere ? '"' : '\'';
  text += quote;
  for (const char32_t code : decode(string)) {
    if (code == static_cast<char32_t>(quote) || code == '\\') {
      text += '\\';
      append(text, code);
    } else if (is_printable(code)) {
      append(text, code);
    } else if (code == '\n' || code == '\r' || code == '\t') {
      text += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else {
      text += code < 0x100 ? "\\x" : code < 0x10000 ? "\\u" : "\\U";
      append_hex(text, code, code < 0x100 ? 2 : code < 0x10000 ? 4 : 8);
    }
  }
  text += quote;
}

void append_items(Text& text, const Items& items, std::string_view open, std::string_view close) {
  text += open;
  for (const Value& item : items) {
    if (&item != items.data()) text += ", ";
    append_repr(text, item);
  }
  text += close;
}

void append_entries(Text& text, const Dict& entries) {
  text += '{';
  const char* separator = "";
  for (const auto& [key, value] : entries) {
    text += std::exchange(separator, ", ");
    append_repr(text, key);
    text += ": ";
    append_repr(text, value);
  }
  text += '}';
}

}  // namespace

void append_hex(Text& text, char32_t code, int digits) {
  while (digits-- > 0) text += "0123456789abcdef"[code >> 4 * digits & 15];
}

void append_str(Text& text, const Value& value) {
  if (value.is_string()) {
    text += value.text();
  } else if (!value.is(Kind::kUndefined)) {
    append_repr(text, value);
  }
}

void append_repr(Text& text, const Value& value) {
  const Descent descent;
  switch (value.kind()) {
    case Kind::kUndefined:
    case Kind::kNone:
      text += value.type_name();
      return;
    case Kind::kBool:
      text += value.as_integer() != 0 ? "True" : "False";
      return;
    case Kind::kInteger:
      text += std::to_string(value.as_integer());
      return;
    case Kind::kFloat:
      return append_real(text, value.as_real());
    case Kind::kBigInteger:
      text += value.text();
      return;
    case Kind::kString:
      return append_quoted(text, value.text());
    case Kind::kMarkup:
      text += "Markup(";
      append_quoted(text, value.text());
      text += ')';
      return;
    case Kind::kList:
      return append_items(text, value.as_items(), "[", "]");
    case Kind::kTuple:
      return append_items(text, value.as_items(), "(", value.as_items().size() == 1 ? ",)" : ")");
    case Kind::kKeys:
    case Kind::kValues:
    case Kind::kItems:
      text += value.type_name();
      return append_items(text, value.as_items(), "([", "])");
    case Kind::kDict:
      return append_entries(text, value.as_dict());
    case Kind::kNamespace:
      text += "<Namespace ";
      append_entries(text, value.payload<Dict>());
      text += '>';
      return;
    case Kind::kGenerator:
    case Kind::kFunction:
      // Python prints an address here. Templates do it by accident, as with `schema.items`.
      text.append("<").append(value.type_name()).append(">");
      return;
    default:
      value.mismatch("a value that can be printed");
  }
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  Text text;
  append_str(text, value);
  return Value::string(std::move(text));
}

Value escape(const Value& value) {
  if (value.is(Kind::kMarkup)) return value;
  static constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  Text text;
  append_str(text, value);
  for (const auto& [from, to] : kEntities) text = replace(text, from, to, -1);
  return Value::string(std::move(text), Kind::kMarkup);
}

Text fixed_point(double value, std::int64_t precision) {
  if (std::isnan(value)) return "nan";
  constexpr std::int64_t kWholeDigits = 312;  // of the largest double, with a sign and a point
  Text text = repeat(" ", kWholeDigits + std::min<std::int64_t>(precision, kMaxMemory));
  const auto written = std::to_chars(text.data(), text.data() + text.size(), value,
                                     std::chars_format::fixed, static_cast<int>(precision));
  text.resize(written.ptr - text.data());
  return text;
}

}  // namespace trtmc::jinja
