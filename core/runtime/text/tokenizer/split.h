#pragma once

#include <string_view>
#include <vector>

#include "pattern.h"

namespace trtmc::tokenization {

/// The step of a pre-tokenizer that cuts a piece at the matches of a pattern.
struct Split {
  /// What becomes of a match.
  enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  /// Treats the text between the matches as the matches.
  bool invert = false;

  /// Some of the parts may be empty.
  std::vector<Range> operator()(std::string_view text) const;
};

}  // namespace trtmc::tokenization
