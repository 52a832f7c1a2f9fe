#pragma once

#include <algorithm>
#include <string_view>

#include "runner.h"

namespace trtmc::encoder {

/// A text that is read a part at a time. Each window repeats the tokens around the text: the
/// special ones, and the other text of a pair.
class Windows {
 public:
  Windows() = default;
  /// Over the text `sequence` of an encoding that was not cut.
  Windows(Encoding whole, std::int8_t sequence);

  /// How many tokens the text has, and how many others every window has.
  std::size_t tokens() const { return count_; }
  std::size_t others() const { return whole_.ids.size() - count_; }

  /// Windows of at most `length` tokens, whose neighbours share `overlap` tokens of the text or as
  /// many as leave them room to advance.
  std::vector<Tokens> cut(const Runner& runner, std::size_t length, std::size_t overlap);

  /// The text's tokens [begin, end) that a window holds.
  std::size_t begin(std::size_t window) const { return window * step_; }
  std::size_t end(std::size_t window) const { return std::min(begin(window) + room_, count_); }
  /// Where one of those is among the window's rows.
  std::size_t row(std::size_t window, std::size_t token) const {
    return first_ + token - begin(window);
  }

  Token id(std::size_t token) const { return whole_.ids[first_ + token]; }
  Offset offset(std::size_t token) const { return whole_.offsets[first_ + token]; }
  std::int32_t word(std::size_t token) const { return whole_.word_ids[first_ + token]; }

 private:
  Encoding whole_;
  std::size_t first_ = 0;
  std::size_t count_ = 0;
  std::size_t room_ = 0;
  std::size_t step_ = 0;
};

/// Slices valid UTF-8 by characters. It borrows the text.
class Characters {
 public:
  explicit Characters(std::string_view text);
  /// As Python's `text[begin:end]`, for indices that are not negative.
  std::string_view slice(std::int32_t begin, std::int32_t end) const;

 private:
  std::string_view text_;
  std::vector<std::uint32_t> starts_;  // each character's first byte, then the text's size
};

}  // namespace trtmc::encoder
