#pragma once

#include <memory>

#include "trtmc/bundle.h"
#include "trtmc/engine.h"
#include "trtmc/task.h"

namespace trtmc {

/// Forecasting over the bundle's section `forecasting` and its engine `encoder`.
///
/// A series is standardised and cut into patches, the first of which is padded with missing values.
/// The engine takes a packed row for each patch, and one more if the section has `closing_row`:
/// - `patches` [rows, 2 * patch_size]: the values, 0 where missing, then 1 for each that is there;
/// - `key_bias` [rows]: -1e30 for a patch with no value, else 0;
/// - `tokens` [rows]: 1 for a closing row, else 0;
/// - `queries` [sequences]: zeros, for a model that starts one row for each series from a table.
///
/// It gives `quantiles` [sequences, quantiles * horizon], on the standardised scale.
std::unique_ptr<Task> make_patch_forecaster(const Bundle& bundle, const LoadOptions& options);

}  // namespace trtmc
