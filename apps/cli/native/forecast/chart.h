#pragma once

#include <span>
#include <string>
#include <vector>

#include "history.h"

namespace trtmc::cli {

/// A forecast after the end of its history. Steps count from the last value, which is step 0.
struct Chart {
  struct Band {
    std::string label;
    std::vector<double> low;  ///< from step 1
    std::vector<double> high;
  };
  struct Tick {
    double at = 0;
    std::string label;
  };

  std::string title;
  std::vector<double> history;  ///< its end; NaN is a missing value
  std::vector<Band> bands;      ///< the widest first
  std::vector<double> middle;   ///< the quantile that is left over, if there is one
  std::string middle_label;
  int first_step = 0;
  int last_step = 0;
  std::vector<Tick> steps;
  std::vector<Tick> values;  ///< the first and the last span all that is drawn

  /// From 0 at the left to 1 at the right.
  double across(double step) const { return (step - first_step) / (last_step - first_step); }
  /// From 0 at the top to 1 at the bottom.
  double down(double value) const {
    return (values.back().at - value) / (values.back().at - values.front().at);
  }
};

Chart chart_of(std::string title, const History& history, const Forecast& forecast);

/// Lines of up to `width` characters.
std::string draw_in_text(const Chart& chart, std::size_t width);
/// One below the other.
std::string draw_in_svg(std::span<const Chart> charts);

}  // namespace trtmc::cli
