#pragma once

#include <cstdint>

namespace trtmc {

/// out = a times b, or that added to out. Each matrix has its own step from row to row.
struct Product {
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  const float* a = nullptr;  ///< [rows, depth]
  std::int64_t a_stride = 0;
  const float* b = nullptr;  ///< [depth, columns]
  std::int64_t b_stride = 0;
  float* out = nullptr;  ///< [rows, columns]
  std::int64_t out_stride = 0;
  bool add = false;
};

/// Rows are taken this many at a time.
inline constexpr std::int64_t kProductRows = 6;

/// For a `b` that fits the first-level cache. Each result is summed in the order of `depth`.
void multiply(const Product& product);

}  // namespace trtmc
