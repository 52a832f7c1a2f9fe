#include "quantiles.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace trtmc::series {
namespace {

// A rank may fall between two rows.
Array<double> at_ranks(const Array<double>& values, std::span<const double> ranks, bool sorted) {
  const std::size_t steps = values.shape[1];
  Array<double> result{{std::ssize(ranks), values.shape[1]},
                       std::vector<double>(ranks.size() * steps)};
  std::vector<double> column(values.shape[0]);
  for (std::size_t step = 0; step < steps; ++step) {
    for (std::size_t row = 0; row < column.size(); ++row) {
      column[row] = values.values[(row * steps) + step];
    }
    if (sorted) std::ranges::sort(column);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const auto below = static_cast<std::size_t>(ranks[i]);
      const std::size_t above = std::min(below + 1, column.size() - 1);
      result.values[(i * steps) + step] =
          std::lerp(column[below], column[above], ranks[i] - static_cast<double>(below));
    }
  }
  return result;
}

}  // namespace

bool same_level(double left, double right) { return std::abs(left - right) < 1e-7; }

Array<double> sample_quantiles(const Array<double>& values, std::span<const double> wanted) {
  std::vector<double> ranks(wanted.begin(), wanted.end());
  for (double& rank : ranks) rank *= static_cast<double>(values.shape[0] - 1);
  return at_ranks(values, ranks, /*sorted=*/true);
}

Array<double> select_quantiles(const Array<double>& values, std::span<const double> known,
                               std::span<const double> wanted) {
  std::vector<double> ranks;
  bool between = false;
  for (const double level : wanted) {
    const auto next = std::ranges::find_if(
        known, [&](double other) { return other > level || same_level(other, level); });
    ranks.push_back(static_cast<double>(next - known.begin()));
    if (same_level(*next, level)) continue;
    ranks.back() -= (*next - level) / (*next - *(next - 1));
    between = true;
  }
  if (!between) return at_ranks(values, ranks, /*sorted=*/false);

  // The first row stands for level 0 too, and the last for level 1.
  const std::span rows(values.values);
  Array<double> extended{{values.shape[0] + 2, values.shape[1]}, values.values};
  for (const auto row : {rows.first(values.shape[1]), rows.last(values.shape[1])}) {
    extended.values.insert(extended.values.end(), row.begin(), row.end());
  }
  for (double& rank : ranks) ++rank;
  return at_ranks(extended, ranks, /*sorted=*/true);
}

}  // namespace trtmc::series
