#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "trtmc/tensor.h"

namespace whisper {

/// A segment, in frames from the start of its window.
struct Stretch {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::span<const trtmc::Token> tokens;
};

struct Cut {
  std::vector<Stretch> stretches;
  std::int64_t advance = 0;  ///< frames to the start of the next window
};

/// Divides the answer for a window of `frames` wherever two timestamps meet. Speech that the
/// window's end cut off is left out, and the next window starts with it.
Cut cut_into_segments(std::span<const trtmc::Token> answer, trtmc::Token first_timestamp,
                      std::int64_t frames);

}  // namespace whisper
