#pragma once

#include <cstddef>

#include "trtmc/error.h"

namespace trtmc::tokenization {

/// Bounds what all the steps together write for a text, since damaged ones could multiply it
/// without end. Sound ones stay far below: the widest normal form grows a character 11 times.
class Budget {
 public:
  void earn(std::size_t input_bytes) { left_ += kPerByte * input_bytes; }

  void spend(std::size_t bytes) {
    if (bytes > left_) fail("the tokenizer grows the text without bound; build the bundle again");
    left_ -= bytes;
  }

 private:
  static constexpr std::size_t kPerByte = 1024;
  std::size_t left_ = 16 * kPerByte;
};

}  // namespace trtmc::tokenization
