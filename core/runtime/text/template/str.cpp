#include "str.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "../utf8.h"

namespace trtmc::jinja {
namespace {

struct CodeRange {
  char32_t first, last;
};

struct CaseMapping {
  char32_t from;
  char32_t to[3];  // padded with zeros
};

#include "python_str_tables.inc"  // written by cmake/python_str_tables.py

const CodeRange* range_of(std::span<const CodeRange> ranges, char32_t code) {
  const auto found = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
  return found != ranges.end() && found->first <= code ? &*found : nullptr;
}

void append_mapped(Text& text, std::span<const CaseMapping> mappings, char32_t code) {
  const auto found = std::ranges::lower_bound(mappings, code, {}, &CaseMapping::from);
  if (found == mappings.end() || found->from != code) return append(text, code);
  for (const char32_t part : found->to) {
    if (part != 0) append(text, part);
  }
}

/// Whether a cased letter comes before `at` and none after it, marks and the like aside.
bool ends_word(const Codes& codes, std::ptrdiff_t at) {
  const auto cased = [](auto first, const auto& last) {
    first =
        std::find_if(first, last, [](char32_t code) { return !range_of(kCaseIgnorable, code); });
    return first != last && is_cased(*first);
  };
  return cased(codes.rend() - at, codes.rend()) && !cased(codes.begin() + at + 1, codes.end());
}

/// The character at one end of text that is not empty.
std::string_view edge(std::string_view text, bool right) {
  if (!right) return text.substr(0, utf8::length(text[0]));
  std::size_t at = text.size() - 1;
  while (utf8::is_continuation(text[at])) --at;
  return text.substr(at);
}

bool starts_with_space(std::string_view text) {
  std::size_t at = 0;
  return is_space(utf8::next(text, at));
}

/// Removes characters from one end of `text` while they satisfy `holds`, and returns them.
template <class Predicate>
std::string_view take_while(std::string_view& text, bool right, Predicate holds) {
  const std::string_view whole = text;
  while (!text.empty()) {
    spend();
    const std::string_view character = edge(text, right);
    if (!holds(character)) break;
    text = text.substr(right ? 0 : character.size(), text.size() - character.size());
  }
  return whole.substr(right ? text.size() : 0, whole.size() - text.size());
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

}  // namespace

Codes decode(std::string_view text) {
  spend(text.size() / 2);  // for the caller's look-ups too
  Codes codes;
  codes.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) codes.push_back(utf8::next(text, at));
  return codes;
}

Text encode(const Codes& codes) {
  Text text;
  for (const char32_t code : codes) append(text, code);
  return text;
}

void append(Text& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::string bytes;
  utf8::append(bytes, code);
  text += bytes;
}

bool is_alphabetic(char32_t code) { return range_of(kAlphabetic, code) != nullptr; }
bool is_alphanumeric(char32_t code) { return range_of(kAlphanumeric, code) != nullptr; }
bool is_cased(char32_t code) { return range_of(kCased, code) != nullptr; }
bool is_digit(char32_t code) { return range_of(kDigit, code) != nullptr; }
bool is_lowercase(char32_t code) { return range_of(kLowercase, code) != nullptr; }
bool is_printable(char32_t code) { return range_of(kPrintable, code) != nullptr; }
bool is_space(char32_t code) { return range_of(kSpace, code) != nullptr; }
bool is_uppercase(char32_t code) { return range_of(kUppercase, code) != nullptr; }

int decimal_value(char32_t code) {
  const CodeRange* digits = range_of(kDecimal, code);  // Unicode keeps them in runs of ten
  return digits != nullptr ? static_cast<int>((code - digits->first) % 10) : -1;
}

Text recase(std::string_view text, Case style) {
  constexpr char32_t kSigma = 0x3A3;
  constexpr char32_t kFinalSigma = 0x3C2;
  const Codes codes = decode(text);
  Text result;
  for (std::ptrdiff_t i = 0; i < std::ssize(codes); ++i) {
    if (style == Case::kUpper) {
      append_mapped(result, kToUpper, codes[i]);
    } else if (i == 0 ? style != Case::kLower : style == Case::kTitle && !is_cased(codes[i - 1])) {
      append_mapped(result, kToTitle, codes[i]);
    } else if (codes[i] == kSigma && ends_word(codes, i)) {
      append(result, kFinalSigma);
    } else {
      append_mapped(result, kToLower, codes[i]);
    }
  }
  return result;
}

std::size_t search(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (part.size() > text.size()) return kNowhere;
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  const std::size_t at =
      found != nullptr ? static_cast<const char*>(found) - text.data() : kNowhere;
  scan(4 * (std::min(at, text.size()) + part.size()));  // repetitive text is slow to search
  return at;
}

std::size_t search_last(std::string_view text, std::string_view part) {
  const std::size_t at = search(Text(text.rbegin(), text.rend()), Text(part.rbegin(), part.rend()));
  return at == kNowhere ? kNowhere : text.size() - at - part.size();
}

std::string_view strip(std::string_view text, Ends ends, const std::string_view* characters) {
  const auto goes = [&](std::string_view character) {
    return characters != nullptr ? search(*characters, character) != kNowhere
                                 : starts_with_space(character);
  };
  if (ends != Ends::kRight) take_while(text, false, goes);
  if (ends != Ends::kLeft) take_while(text, true, goes);
  return text;
}

Pieces split(std::string_view text, std::string_view separator, std::int64_t limit,
             bool from_right) {
  if (separator.empty()) fault("a string is split at an empty separator");
  Pieces pieces;
  if (from_right) {
    const Text mirror(text.rbegin(), text.rend());
    pieces = split(mirror, Text(separator.rbegin(), separator.rend()), limit, false);
    for (std::string_view& piece : pieces) {
      piece =
          text.substr(text.size() - (piece.data() - mirror.data()) - piece.size(), piece.size());
    }
    std::ranges::reverse(pieces);
    return pieces;
  }
  while (std::ssize(pieces) != limit) {
    const std::size_t at = search(text, separator);
    if (at == kNowhere) break;
    pieces.push_back(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  pieces.push_back(text);
  return pieces;
}

Pieces split_words(std::string_view text, std::int64_t limit, bool from_right) {
  const auto in_word = [](std::string_view character) { return !starts_with_space(character); };
  Pieces pieces;
  while (true) {
    take_while(text, from_right, starts_with_space);
    if (text.empty()) break;
    const bool rest = std::ssize(pieces) == limit;
    pieces.push_back(rest ? std::exchange(text, {}) : take_while(text, from_right, in_word));
  }
  if (from_right) std::ranges::reverse(pieces);
  return pieces;
}

Pieces split_lines(std::string_view text, bool keep_ends) {
  spend(text.size() / 8);
  Pieces lines;
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = at;
    if (!is_line_break(utf8::next(text, at))) continue;
    if (text.substr(end, 2) == "\r\n") ++at;
    lines.push_back(text.substr(start, (keep_ends ? at : end) - start));
    start = at;
  }
  if (start < text.size()) lines.push_back(text.substr(start));
  return lines;
}

Text replace(std::string_view text, std::string_view from, std::string_view to,
             std::int64_t limit) {
  Text result;
  for (std::int64_t count = 0; count != limit; ++count) {
    spend();
    // The empty string matches before each character, and at the end.
    if (from.empty() && count > 0 && text.empty()) break;
    const std::size_t at = from.empty() && count > 0 ? utf8::length(text[0]) : search(text, from);
    if (at == kNowhere) break;
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result += text;
  return result;
}

Text repeat(std::string_view text, std::int64_t count) {
  Text result;
  if (count <= 0 || text.empty()) return result;
  // Capping the count keeps the product in range, and still over the limit.
  result.reserve(text.size() * std::min<std::size_t>(count, kMaxMemory));
  spend(count / 8);
  for (; count > 0; --count) result += text;
  return result;
}

}  // namespace trtmc::jinja
