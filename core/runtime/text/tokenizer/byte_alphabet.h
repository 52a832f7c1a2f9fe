#pragma once

#include <array>

namespace trtmc::tokenization {

/// The character that stands for each byte in a byte-level vocabulary: the printable bytes of
/// Latin-1 stand for themselves, and the others count up from U+0100.
inline constexpr auto kByteToCharacter = [] {
  std::array<char32_t, 256> table{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < table.size(); ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[byte] = printable ? byte : spare++;
  }
  return table;
}();

/// The reverse, with -1 for a character that stands for no byte.
inline constexpr auto kCharacterToByte = [] {
  std::array<int, kByteToCharacter[0xAD] + 1> table{};
  table.fill(-1);
  for (int byte = 0; byte < 256; ++byte) table[kByteToCharacter[byte]] = byte;
  return table;
}();

}  // namespace trtmc::tokenization
