#pragma once

#include <cstdint>
#include <string_view>

#include "budget.h"

// The algorithms of Python's `str`, on UTF-8.
namespace trtmc::jinja {

inline constexpr std::size_t kNowhere = std::string_view::npos;

using Codes = Vector<char32_t>;
using Pieces = Vector<std::string_view>;

Codes decode(std::string_view text);
Text encode(const Codes& codes);
void append(Text& text, char32_t code);

bool is_alphabetic(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_cased(char32_t code);
bool is_digit(char32_t code);
bool is_lowercase(char32_t code);
bool is_printable(char32_t code);
bool is_space(char32_t code);
bool is_uppercase(char32_t code);
/// 0 to 9 for a decimal digit of any script, else -1.
int decimal_value(char32_t code);

enum class Case : std::uint8_t { kLower, kUpper, kCapitalized, kTitle };
Text recase(std::string_view text, Case style);

/// The byte offset of the first or last match, or `kNowhere`, in linear time.
std::size_t search(std::string_view text, std::string_view part);
std::size_t search_last(std::string_view text, std::string_view part);

enum class Ends : std::uint8_t { kLeft, kRight, kBoth };
/// Removes any of `*characters`, or white space if that is null.
std::string_view strip(std::string_view text, Ends ends,
                       const std::string_view* characters = nullptr);

// A negative `limit` is no limit.
Pieces split(std::string_view text, std::string_view separator, std::int64_t limit,
             bool from_right);
Pieces split_words(std::string_view text, std::int64_t limit, bool from_right);
Pieces split_lines(std::string_view text, bool keep_ends);
Text replace(std::string_view text, std::string_view from, std::string_view to, std::int64_t limit);

Text repeat(std::string_view text, std::int64_t count);

}  // namespace trtmc::jinja
