#pragma once

#include <cstdint>

namespace trtmc {

/// out = x times weight transposed, plus bias.
struct LinearJob {
  std::int64_t rows = 0;
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  const float* x = nullptr;       ///< [rows, inputs]
  const float* weight = nullptr;  ///< [outputs, inputs]
  const float* bias = nullptr;    ///< [outputs], or null
  float* out = nullptr;           ///< [rows, outputs]
};

/// Computes the outputs [first, last) of every row. How they are divided changes no result.
void multiply(const LinearJob& job, std::int64_t first, std::int64_t last);

}  // namespace trtmc
