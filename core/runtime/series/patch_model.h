#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "trtmc/bundle.h"
#include "trtmc/engine.h"

namespace trtmc::series {

/// The bundle's `forecasting` section.
struct Settings {
  std::int32_t context_length = 0;
  std::int32_t horizon = 0;
  std::vector<double> quantiles;  ///< rising, between 0 and 1
  std::int32_t patch_size = 0;
  bool closing_row = false;
};

/// One pass of the engine that trtmc/series/forecaster.h describes. Safe to share between threads.
class PatchModel {
 public:
  PatchModel(const Bundle& bundle, const LoadOptions& options);

  const Settings& settings() const { return settings_; }
  /// [quantiles, horizon] for each context, on its own scale. A context has a value that is not
  /// missing, none that is infinite, and at most `context_length` in all.
  std::vector<Array<double>> predict(std::span<const std::span<const double>> contexts);

 private:
  std::int32_t rows(std::int64_t values) const;

  Bundle bundle_;
  Settings settings_;
  std::unique_ptr<Engine> engine_;
  std::mutex mutex_;  // guards the engine's calls
};

}  // namespace trtmc::series
