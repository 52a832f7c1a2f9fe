#pragma once

#include <span>

#include "trtmc/tensor.h"

// Each function works down the columns of `values`, [rows, steps], and gives [wanted, steps].

namespace trtmc::series {

/// Quantiles of samples, interpolated linearly between ranks.
Array<double> sample_quantiles(const Array<double>& values, std::span<const double> wanted);

/// From quantiles at the rising levels `known`, between which all of `wanted` lie. If all of those
/// are known, their rows are taken as they are. Otherwise each column is interpolated, after a
/// sort, since a model's quantiles may cross.
Array<double> select_quantiles(const Array<double>& values, std::span<const double> known,
                               std::span<const double> wanted);

/// Whether two levels differ by no more than the rounding of a float.
bool same_level(double left, double right);

}  // namespace trtmc::series
