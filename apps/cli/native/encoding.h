#pragma once

#include <optional>
#include <string>
#include <string_view>

// Bytes as text. Results are UTF-8.

namespace trtmc::cli {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// The length of the longest prefix that is valid UTF-8.
std::size_t utf8_prefix(std::string_view bytes);
/// Where the high byte of each UTF-16 unit is, or nothing for other text. Without a BOM, UTF-16
/// shows in the zero high bytes of its ASCII characters.
std::optional<std::size_t> utf16_high_byte(std::string_view bytes);
std::string from_utf16(std::string_view bytes, std::size_t high, const std::string& name);
std::string from_windows_1252(std::string_view bytes);
/// Whether a file that starts so is no text in any encoding.
bool is_binary(std::string_view head);

std::string_view trimmed(std::string_view text);
/// Only ASCII letters change.
std::string lowered(std::string_view text);
/// `words` are separated by spaces.
bool is_among(std::string_view word, std::string_view words);
std::size_t character_count(std::string_view text);
/// The start of the text, fit for one line of a terminal.
std::string excerpt(std::string_view text, std::size_t characters);

}  // namespace trtmc::cli
