#include "numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <string>

#include "encoding.h"

namespace trtmc::cli {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool take_start(std::string_view& text, Words words) {
  const auto* word = std::ranges::find_if(words, [&](auto it) { return text.starts_with(it); });
  if (word != words.end()) text = trimmed(text.substr(word->size()));
  return word != words.end();
}

bool take_end(std::string_view& text, Words words) {
  const auto* word = std::ranges::find_if(words, [&](auto it) { return text.ends_with(it); });
  if (word != words.end()) text = trimmed(text.substr(0, text.size() - word->size()));
  return word != words.end();
}

// The digits before the decimal mark. Groups have three digits, or two as in 12,34,567.
std::optional<std::string> take_whole_part(std::string_view& text, char mark) {
  std::string digits;
  for (bool grouped = false;; grouped = true) {
    const std::size_t size = std::ranges::find_if_not(text, is_digit) - text.begin();
    digits += text.substr(0, size);
    text.remove_prefix(size);
    if (!take_start(text, {mark == '.' ? "," : ".", " ", "\u00A0", "\u202F", "\u2009", "'", "’"})) {
      return !grouped || size == 3 ? std::optional(digits) : std::nullopt;
    }
    const bool fits = grouped ? size == 3 || (size == 2 && mark == '.')
                              : size >= 1 && size <= 3 && digits[0] != '0';
    if (!fits) return {};
  }
}

}  // namespace

bool is_missing(std::string_view cell) {
  const std::string_view text = trimmed(cell);
  return text.empty() ||
         is_among(lowered(text), "na n/a n.a. #n/a #na <na> nan null none - -- – — ? . .. ... \\n");
}

std::optional<double> parse_number(std::string_view cell, char mark) {
  const Words currencies{"$", "€", "£", "¥", "₹", "EUR", "USD", "GBP", "CHF"};
  const Words minuses{"-", "−", "–"};
  std::string_view text = trimmed(cell);
  // Spreadsheets' ways to keep a cell as text.
  if (take_start(text, {"=\""})) take_end(text, {"\""});
  take_start(text, {"'"});

  take_start(text, currencies);
  take_end(text, currencies);
  bool negative = text.starts_with('(') && text.ends_with(')');
  if (negative) {
    text = trimmed(text.substr(1, text.size() - 2));
  } else {
    negative = !take_start(text, {"+"}) && (take_start(text, minuses) || take_end(text, minuses));
  }
  if (!take_start(text, currencies) && !take_end(text, currencies)) take_end(text, {"%"});

  auto plain = take_whole_part(text, mark);
  if (!plain || text.find(mark == '.' ? ',' : '.') != std::string_view::npos) return {};
  if (plain->empty() && !text.starts_with(mark)) return {};
  for (const char letter : text) *plain += letter == mark ? '.' : letter;
  double value = 0;
  const char* last = plain->data() + plain->size();
  const auto [end, error] = std::from_chars(plain->data(), last, value);
  if (error != std::errc() || end != last || !std::isfinite(value)) return {};
  return negative ? -value : value;
}

bool is_number(std::string_view cell) { return parse_number(cell, '.') || parse_number(cell, ','); }

}  // namespace trtmc::cli
