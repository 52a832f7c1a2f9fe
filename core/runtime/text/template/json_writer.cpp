#include <algorithm>
#include <cmath>

#include "../utf8.h"
#include "access.h"
#include "json.h"
#include "operators.h"
#include "print.h"
#include "str.h"

namespace trtmc::jinja {
namespace {

class Writer {
 public:
  Writer(Text& text, const JsonStyle& style) : text_(text), style_(style) {}

  void write(const Value& value, int level) {
    const Descent descent;
    if (value.is_string()) return write_string(value.text());
    if (value.is(Kind::kDict)) return write_object(value.as_dict(), level);
    if (!value.is(Kind::kList) && !value.is(Kind::kTuple)) return write_scalar(value);
    write_all(value.as_items(), "[]", level, [&](const Value& item) { write(item, level + 1); });
  }

 private:
  void write_scalar(const Value& value) {
    if (value.is(Kind::kNone)) {
      text_ += "null";
    } else if (value.is(Kind::kBool)) {
      text_ += truth(value) ? "true" : "false";
    } else if (value.is(Kind::kBigInteger) ||
               (value.is_number() && std::isfinite(value.as_real()))) {
      append_repr(text_, value);
    } else if (value.is_number()) {
      text_ += std::isnan(value.as_real()) ? "NaN" : value.as_real() > 0 ? "Infinity" : "-Infinity";
    } else {
      value.mismatch("a value that JSON can hold");
    }
  }

  void write_unit(char32_t unit) {
    text_ += "\\u";
    append_hex(text_, unit, 4);
  }

  void write_string(std::string_view string) {
    constexpr std::u32string_view kEscaped = U"\"\\\b\f\n\r\t";
    constexpr std::string_view kLetters = "\"\\bfnrt";
    spend(string.size() / 4);
    text_ += '"';
    for (std::size_t at = 0; at < string.size();) {
      const char32_t code = utf8::next(string, at);
      if (const std::size_t index = kEscaped.find(code); index != kNowhere) {
        text_ += {'\\', kLetters[index]};
      } else if (code >= ' ' && (code <= '~' || !style_.ensure_ascii)) {
        append(text_, code);
      } else if (code < 0x10000) {
        write_unit(code);
      } else {
        write_unit(0xD800 + ((code - 0x10000) >> 10));
        write_unit(0xDC00 + (code & 0x3FF));
      }
    }
    text_ += '"';
  }

  void write_object(const Dict& dict, int level) {
    Vector<Dict::Entry> entries(dict.begin(), dict.end());
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries,
                               [](auto& a, auto& b) { return compare("<", a.first, b.first); });
    }
    write_all(entries, "{}", level, [&](const Dict::Entry& entry) {
      if (entry.first.is_string()) {
        write_string(entry.first.text());
      } else {
        text_ += '"';
        write_scalar(entry.first);
        text_ += '"';
      }
      text_ += style_.key_separator;
      write(entry.second, level + 1);
    });
  }

  template <class Parts, class Write>
  void write_all(const Parts& parts, std::string_view brackets, int level, Write write_part) {
    text_ += brackets[0];
    for (const auto& part : parts) {
      if (&part != parts.data()) text_ += style_.item_separator;
      new_line(level + 1);
      write_part(part);
    }
    if (!parts.empty()) new_line(level);
    text_ += brackets[1];
  }

  void new_line(int level) {
    if (style_.indent) text_.append("\n").append(repeat(*style_.indent, level));
  }

  Text& text_;
  const JsonStyle& style_;
};

}  // namespace

Text write_json(const Value& value, const JsonStyle& style) {
  Text text;
  Writer(text, style).write(value, 0);
  return text;
}

}  // namespace trtmc::jinja
