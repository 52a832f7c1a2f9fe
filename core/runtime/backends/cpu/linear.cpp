// A few rows times a matrix that is read once, as it lies in the bundle. Memory bandwidth bounds
// it. One core cannot fill that bandwidth from one run of addresses, so it follows four distant
// ones.

#include "cpu/linear.h"

#include "cpu/simd.h"

namespace trtmc {
namespace {

using namespace simd;
using Index = std::int64_t;

// In floats. With several rows, the processor does not look far enough ahead on its own.
constexpr Index kPrefetchDistance = 128;

// The sum of each vector, added as `sum` does.
template <int kLanes>
TRTMC_INLINE Floats<4> sum_each(const Floats<kLanes> (&vectors)[4]) {
  const auto pair = [](const Floats<4>& a, const Floats<4>& b) __attribute__((always_inline)) {
    return Floats<4>{a[0], a[1], b[0], b[1]} + Floats<4>{a[2], a[3], b[2], b[3]};
  };
  const Floats<4> a = pair(fold<kLanes>(vectors[0]), fold<kLanes>(vectors[1]));
  const Floats<4> b = pair(fold<kLanes>(vectors[2]), fold<kLanes>(vectors[3]));
  return Floats<4>{a[0], a[2], b[0], b[2]} + Floats<4>{a[1], a[3], b[1], b[3]};
}

// kRows rows from `row` on, times the weights of the four outputs `column + s * gap`.
template <int kLanes, int kRows>
TRTMC_INLINE void tile(const LinearJob& job, Index row, Index column, Index gap) {
  const Index width = job.inputs;
  const Index whole = width / kLanes * kLanes;
  const float* x = job.x + row * width;
  const float* weight = job.weight + column * width;
  Floats<kLanes> sums[kRows][4] = {};
  for (Index k = 0; k < whole; k += kLanes) {
#pragma GCC unroll 4
    for (int s = 0; s < 4; ++s) {
      const float* from = weight + s * gap * width + k;
      if (kRows > 2) __builtin_prefetch(from + kPrefetchDistance);
      const Floats<kLanes> weights = load<kLanes>(from);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) sums[r][s] += weights * load<kLanes>(x + r * width + k);
    }
  }
  const auto each = [](const float* first, Index step) __attribute__((always_inline)) {
    return Floats<4>{first[0], first[step], first[2 * step], first[3 * step]};
  };
  const Floats<4> bias = job.bias != nullptr ? each(job.bias + column, gap) : Floats<4>{};
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    Floats<4> totals = sum_each<kLanes>(sums[r]);
    for (Index k = whole; k < width; ++k)
      totals += each(weight + k, gap * width) * x[r * width + k];
    totals += bias;
    for (int s = 0; s < 4; ++s) job.out[(row + r) * job.outputs + column + s * gap] = totals[s];
  }
}

// As many rows at a time as the registers hold sums for.
template <int kLanes, int kRows = (kLanes == 16 ? 6 : 3)>
TRTMC_INLINE void all_rows(const LinearJob& job, Index row, Index column, Index gap) {
  for (; row + kRows <= job.rows; row += kRows) tile<kLanes, kRows>(job, row, column, gap);
  if constexpr (kRows > 1) {
    if (row < job.rows) all_rows<kLanes, kRows - 1>(job, row, column, gap);
  }
}

struct Multiply {
  template <int kLanes>
  static TRTMC_INLINE void run(const LinearJob* job, Index first, Index last) {
    // The few outputs that are left over are each computed four times, with no gap.
    const Index gap = (last - first) / 4;
    for (Index i = 0; i < last - first - 3 * gap; ++i) {
      all_rows<kLanes>(*job, 0, first + i + (i < gap ? 0 : 3 * gap), i < gap ? gap : 0);
    }
  }
};

}  // namespace

void multiply(const LinearJob& job, Index first, Index last) {
  dispatch<Multiply>(&job, first, last);
}

}  // namespace trtmc
