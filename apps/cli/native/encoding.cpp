#include "encoding.h"

#include <algorithm>
#include <array>

#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

bool is_surrogate(char32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<unsigned, 4> kLeads{0x00, 0xC0, 0xE0, 0xF0};
  const int rest = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLeads[rest] | code >> (6 * rest));
  for (int i = rest - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

}  // namespace

std::size_t utf8_prefix(std::string_view bytes) {
  std::size_t at = 0;
  while (at < bytes.size()) {
    const auto lead = static_cast<unsigned char>(bytes[at]);
    const std::size_t size = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    const std::string_view character = bytes.substr(at, size);
    char32_t code = size == 1 ? lead : lead & (0x7FU >> size);
    for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3F);
    if (code > 0x10FFFF || is_surrogate(code)) break;
    // Any other fault, such as an overlong form, makes it differ from its own encoding.
    std::string encoded;
    append_utf8(encoded, code);
    if (encoded != character) break;
    at += size;
  }
  return at;
}

std::optional<std::size_t> utf16_high_byte(std::string_view bytes) {
  if (bytes.starts_with("\xFE\xFF")) return 0;
  if (bytes.starts_with("\xFF\xFE")) return 1;
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == 0 ? 1 : 0;
  const std::size_t high = zeros[1] > zeros[0] ? 1 : 0;
  if (bytes.size() % 2 == 0 && zeros[high] > bytes.size() / 4) return high;
  return {};
}

std::string from_utf16(std::string_view bytes, std::size_t high, const std::string& name) {
  std::string text;
  std::size_t at = 0;
  const auto next_unit = [&]() -> char32_t {
    if (at + 2 > bytes.size()) fail(name, " ends inside a UTF-16 character; save it again");
    at += 2;
    return static_cast<unsigned char>(bytes[at - 2 + high]) << 8 |
           static_cast<unsigned char>(bytes[at - 1 - high]);
  };
  while (at < bytes.size()) {
    char32_t code = next_unit();
    if (is_surrogate(code)) {
      const char32_t low = next_unit();
      if (code >= 0xDC00 || low < 0xDC00 || low > 0xDFFF) {
        fail(name, " is not valid UTF-16 at byte ", at - 4, "; save it as UTF-8");
      }
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    append_utf8(text, code);
  }
  return text;
}

std::string from_windows_1252(std::string_view bytes) {
  // The bytes 0x80 to 0x9F; all others are their own code points.
  constexpr std::u32string_view kUpper = U"€�‚ƒ„…†‡ˆ‰Š‹Œ�Ž��‘’“”•–—˜™š›œ�žŸ";
  static_assert(kUpper.size() == 32);
  std::string text;
  for (const char byte : bytes) {
    const char32_t code = static_cast<unsigned char>(byte);
    append_utf8(text, code >= 0x80 && code < 0xA0 ? kUpper[code - 0x80] : code);
  }
  return text;
}

bool is_binary(std::string_view head) {
  if (head.starts_with("\xFF\xD8") || (head.starts_with("RIFF") && head.find("WAVE") == 8)) {
    return true;
  }
  const auto high = utf16_high_byte(head.substr(0, head.size() & ~std::size_t{1}));
  const std::size_t unit = high ? 2 : 1;
  std::size_t controls = 0;
  for (std::size_t at = 0; at + unit <= head.size(); at += unit) {
    const auto low = static_cast<unsigned char>(head[high ? at + 1 - *high : at]);
    const bool is_control = low < ' ' && (low < '\t' || low > '\r') && low != '\x1B';
    if (is_control && (!high || head[at + *high] == 0)) ++controls;
  }
  // A ninth of random bytes are control characters, and a damaged line of text has a few.
  return controls > 3 && controls * 32 > head.size() / unit;
}

std::string_view trimmed(std::string_view text) {
  for (std::size_t size = 0; size != text.size();) {
    size = text.size();
    for (const std::string_view space : {" ", "\t", "\n", "\u00A0", "\u202F", "\u200B", "\uFEFF"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

bool is_among(std::string_view word, std::string_view words) {
  return !word.empty() && word.find(' ') == std::string_view::npos &&
         (" " + std::string(words) + " ").find(" " + std::string(word) + " ") != std::string::npos;
}

std::size_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string excerpt(std::string_view text, std::size_t characters) {
  std::string shown;
  for (const char byte : text) {
    if ((byte & 0xC0) != 0x80 && characters-- == 0) return shown + "...";
    shown += static_cast<unsigned char>(byte) < ' ' ? ' ' : byte;
  }
  return shown;
}

}  // namespace trtmc::cli
