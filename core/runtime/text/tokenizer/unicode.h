#pragma once

#include <cstdint>
#include <string_view>

/// Character properties as the `tokenizers` library has them; see cmake/unicode_tables.py.
namespace trtmc::tokenization {

enum class Class : std::uint8_t {
  kWhitespace,
  kControl,
  kPunctuation,
  kIdeograph,
  kNonspacing,
  kMark,
  kNumeric,
  kWord,
};

bool is(Class kind, char32_t code);
int combining_class(char32_t code);

/// These two are empty for a character that stays as it is. Hangul syllables are left out.
std::u32string_view lowercase_of(char32_t code);
std::u32string_view decomposition_of(char32_t code, bool compatible);

/// 0 if the two do not compose. Hangul syllables are left out.
char32_t composition_of(char32_t first, char32_t second);

}  // namespace trtmc::tokenization
