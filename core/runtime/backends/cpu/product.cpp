// A small matrix product, bound by multiply-adds. A tile of results stays in registers: 6 rows of
// 4 vectors with AVX-512, and otherwise of 2.

#include "cpu/product.h"

#include <algorithm>

#include "cpu/simd.h"

namespace trtmc {
namespace {

using namespace simd;
using Index = std::int64_t;

template <int kLanes, int kRows, int kVectors>
TRTMC_INLINE void tile(const Product& p, Index row, Index column) {
  const float* a = p.a + row * p.a_stride;
  const float* b = p.b + column;
  float* out = p.out + row * p.out_stride + column;
  const Index a_stride = p.a_stride;
  const Index out_stride = p.out_stride;
  Floats<kLanes> sums[kRows][kVectors];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    const float* old = out + i / kVectors * out_stride + i % kVectors * kLanes;
    sums[i / kVectors][i % kVectors] = p.add ? load<kLanes>(old) : Floats<kLanes>{};
  }
  for (Index k = 0; k < p.depth; ++k, b += p.b_stride) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] += a[r * a_stride + k] * load<kLanes>(b + v * kLanes);
      }
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    store(out + i / kVectors * out_stride + i % kVectors * kLanes,
          sums[i / kVectors][i % kVectors]);
  }
}

// Tiles of kColumns from `column` on, and narrower ones for what is left.
template <int kLanes, int kRows, int kColumns>
TRTMC_INLINE void across(const Product& p, Index row, Index column = 0) {
  constexpr int kUsed = std::min(kLanes, kColumns);
  for (; column + kColumns <= p.columns; column += kColumns) {
    tile<kUsed, kRows, kColumns / kUsed>(p, row, column);
  }
  if constexpr (kColumns > 1) {
    if (column < p.columns)
      across<kLanes, kRows, (kColumns > 4 ? kColumns / 2 : 1)>(p, row, column);
  }
}

struct Multiply {
  template <int kLanes, int kRows = kProductRows>
  static TRTMC_INLINE void run(const Product* product, Index row = 0) {
    // Few rows need more vectors, so that no sum waits for the one before.
    constexpr int kVectors = kLanes == 16 ? 4 : kRows == 1 ? 8 : kRows == 2 ? 4 : 2;
    for (; row + kRows <= product->rows; row += kRows) {
      across<kLanes, kRows, kVectors * kLanes>(*product, row);
    }
    if constexpr (kRows > 1) {
      if (row < product->rows) run<kLanes, kRows - 1>(product, row);
    }
  }
};

}  // namespace

void multiply(const Product& product) { dispatch<Multiply>(&product); }

}  // namespace trtmc
