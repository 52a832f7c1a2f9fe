#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../utf8.h"
#include "trtmc/text/tokenizer.h"

namespace trtmc::tokenization {

/// A range of bytes.
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// A view of valid UTF-8 on its way to the model, and where each byte came from in the input.
struct Piece {
  std::string_view text;
  std::span<const Offset> origins;  // [text.size()]

  Piece slice(Range range) const {
    const std::size_t size = range.end - range.begin;
    return {text.substr(range.begin, size), origins.subspan(range.begin, size)};
  }
};

/// What a `Piece` views.
struct Text {
  std::string text;
  std::vector<Offset> origins;

  Piece piece() const { return {text, origins}; }

  void reserve(std::size_t size) {
    text.reserve(size);
    origins.reserve(size);
  }
  void append(Piece piece) {
    text += piece.text;
    origins.insert(origins.end(), piece.origins.begin(), piece.origins.end());
  }
  void append(std::string_view more, Offset origin) {
    text += more;
    origins.resize(text.size(), origin);
  }
  void append(char32_t code, Offset origin) {
    utf8::append(text, code);
    while (origins.size() < text.size()) origins.push_back(origin);
  }
};

/// The first character of valid text that is not empty.
inline char32_t first_character(std::string_view text) {
  std::size_t at = 0;
  return utf8::next(text, at);
}

/// Takes the last character off valid text that is not empty.
inline char32_t pop_character(std::string_view& text) {
  std::size_t at = text.size() - 1;
  while (utf8::is_continuation(text[at])) --at;
  const char32_t code = first_character(text.substr(at));
  text = text.substr(0, at);
  return code;
}

}  // namespace trtmc::tokenization
