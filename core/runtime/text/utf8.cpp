#include "utf8.h"

namespace trtmc::utf8 {
namespace {

struct Sequence {
  std::size_t size;  // of the character, or of the part that could have begun one
  bool valid;
};

Sequence scan(std::string_view bytes, std::size_t at) {
  const auto lead = static_cast<unsigned char>(bytes[at]);
  if (lead < 0x80) return {1, true};
  if (lead < 0xC2 || lead > 0xF4) return {1, false};
  // The second byte's range rules out overlong forms, surrogates and codes above U+10FFFF.
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const std::size_t size = length(bytes[at]);
  for (std::size_t i = 1; i < size; ++i) {
    if (at + i == bytes.size()) return {i, false};
    const auto byte = static_cast<unsigned char>(bytes[at + i]);
    if (byte < low || byte > high) return {i, false};
    low = 0x80;
    high = 0xBF;
  }
  return {size, true};
}

}  // namespace

void append(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int tail = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80 >> tail | code >> 6 * tail);
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

std::size_t valid_prefix(std::string_view bytes) {
  std::size_t at = 0;
  while (at < bytes.size()) {
    const Sequence sequence = scan(bytes, at);
    if (!sequence.valid) break;
    at += sequence.size;
  }
  return at;
}

std::size_t append_lossy(std::string& text, std::string_view bytes, bool last) {
  std::size_t at = 0;
  while (at < bytes.size()) {
    const auto [size, valid] = scan(bytes, at);
    const auto lead = static_cast<unsigned char>(bytes[at]);
    if (!valid && !last && at + size == bytes.size() && lead >= 0xC2 && lead <= 0xF4) break;
    text += valid ? bytes.substr(at, size) : kReplacement;
    at += size;
  }
  return at;
}

}  // namespace trtmc::utf8
