#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trtmc/tensor.h"

namespace trtmc::tokenization {

inline constexpr Token kNoToken = -1;

/// Numbered strings, found by number or by text. An empty one is a number that is not in use.
class Vocabulary {
 public:
  struct Match {
    Token id = kNoToken;
    std::size_t size = 0;
  };

  Vocabulary() : Vocabulary({}, {}) {}
  /// The strings one after the other, and the length of each. Of two equal ones the later is found.
  Vocabulary(std::string text, std::span<const std::uint16_t> lengths);

  std::size_t size() const { return starts_.size() - 1; }
  bool has(Token id) const {
    return id >= 0 && static_cast<std::size_t>(id) < size() && !(*this)[id].empty();
  }
  std::string_view operator[](Token id) const {
    return {text_.data() + starts_[id], starts_[id + 1] - starts_[id]};
  }

  Token find(std::string_view text) const { return slots_[slot(text)]; }
  /// The longest entry that starts valid `text` and has more than `shortest` bytes.
  Match longest_prefix(std::string_view text, std::size_t shortest = 0) const;
  /// The most bytes in an entry that starts with `byte`.
  std::size_t longest(char byte) const { return longest_[static_cast<unsigned char>(byte)]; }

 private:
  std::size_t slot(std::string_view text) const;

  std::string text_;
  std::vector<std::uint32_t> starts_;  // [size + 1]
  std::vector<Token> slots_;           // open addressing, at most half full
  std::array<std::uint16_t, 256> longest_{};
};

}  // namespace trtmc::tokenization
