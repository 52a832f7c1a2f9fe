#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace trtmc::utf8 {

/// U+FFFD.
inline constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// The length of the character that starts with `lead`, in valid text.
constexpr std::size_t length(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/// Reads the character at `at` in valid text, and steps over it.
constexpr char32_t next(std::string_view text, std::size_t& at) {
  const std::size_t size = length(text[at]);
  char32_t code = static_cast<unsigned char>(text[at++]);
  if (size == 1) return code;
  code &= 0x7FU >> size;
  for (std::size_t i = 1; i < size; ++i) code = code << 6 | (text[at++] & 0x3F);
  return code;
}

void append(std::string& text, char32_t code);

/// The length of the longest prefix that is valid UTF-8.
std::size_t valid_prefix(std::string_view bytes);

inline bool is_valid(std::string_view bytes) { return valid_prefix(bytes) == bytes.size(); }

/// Appends `bytes` with U+FFFD for each maximal invalid part, and returns how many it took. Unless
/// `last`, it leaves a final character that more bytes could complete.
std::size_t append_lossy(std::string& text, std::string_view bytes, bool last);

}  // namespace trtmc::utf8
