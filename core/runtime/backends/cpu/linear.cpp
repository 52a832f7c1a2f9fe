// A few rows times a matrix that is read once, as it lies in the bundle. Memory bandwidth bounds
// it. One core cannot fill that bandwidth from one run of addresses, so it follows four distant
// ones.

#include "cpu/linear.h"

#include "cpu/simd.h"

namespace trtmc {
namespace {

using namespace simd;
using Index = std::int64_t;

// kRows rows from `row` on, times the weights of the outputs `column + s * gap`.
template <int kRows, int kStreams>
TRTMC_INLINE void tile(const LinearJob& job, Index row, Index column, Index gap) {
  const Index width = job.inputs;
  const Index whole = width / kLanes * kLanes;
  const float* x = job.x + row * width;
  const float* weight = job.weight + column * width;
  Floats sums[kRows][kStreams] = {};
  for (Index k = 0; k < whole; k += kLanes) {
    for (int s = 0; s < kStreams; ++s) {
      const Floats weights = load(weight + s * gap * width + k);
      for (int r = 0; r < kRows; ++r) sums[r][s] += weights * load(x + r * width + k);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int s = 0; s < kStreams; ++s) {
      float total = sum(sums[r][s]);
      for (Index k = whole; k < width; ++k) total += weight[s * gap * width + k] * x[r * width + k];
      if (job.bias != nullptr) total += job.bias[column + s * gap];
      job.out[(row + r) * job.outputs + column + s * gap] = total;
    }
  }
}

template <int kStreams>
TRTMC_INLINE void all_rows(const LinearJob& job, Index column, Index gap) {
  Index row = 0;
  for (; job.rows - row >= 3; row += 3) tile<3, kStreams>(job, row, column, gap);
  if (job.rows - row == 2) tile<2, kStreams>(job, row, column, gap);
  if (job.rows - row == 1) tile<1, kStreams>(job, row, column, gap);
}

TRTMC_FOR_EACH_CPU
void multiply_range(const LinearJob& job, Index first, Index last) {
  const Index gap = (last - first) / 4;
  for (Index column = first; column < first + gap; ++column) all_rows<4>(job, column, gap);
  for (Index column = first + 4 * gap; column < last; ++column) all_rows<1>(job, column, 0);
}

}  // namespace

void multiply(const LinearJob& job, Index first, Index last) { multiply_range(job, first, last); }

}  // namespace trtmc
