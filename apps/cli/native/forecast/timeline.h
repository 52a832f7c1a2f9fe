#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "dates.h"

namespace trtmc::cli {

/// Where the rows of a table lie in time.
struct Timeline {
  std::vector<std::size_t> rows;  ///< the oldest first
  /// The places in `rows` whose time is that of the place before.
  std::vector<std::size_t> repeats;
  /// The places that are not the usual step after the place before.
  std::vector<std::size_t> gaps;
  /// The time of a step: 0 is the last row's, and later ones go on evenly. Empty if they cannot.
  std::function<std::string(int)> at;
};

/// A step is a number of months, a length of time or a weekday, whichever fits best.
Timeline timeline_of(std::span<const Moment> moments);
/// For whole numbers, such as years.
Timeline timeline_of(std::span<const std::int64_t> numbers);

}  // namespace trtmc::cli
