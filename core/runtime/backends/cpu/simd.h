#pragma once

#include <cstdint>
#include <cstring>

// Vectors of eight floats in the compiler's portable notation. On x86-64 a function marked
// TRTMC_FOR_EACH_CPU, with the helpers inlined into it, also gets an AVX2 version, chosen at load.

#define TRTMC_INLINE __attribute__((always_inline)) inline
#if defined(__x86_64__) && defined(__GLIBC__)
#define TRTMC_FOR_EACH_CPU __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define TRTMC_FOR_EACH_CPU
#endif

namespace trtmc::simd {

using Floats = float __attribute__((vector_size(32)));
using Integers = std::int32_t __attribute__((vector_size(32)));
inline constexpr std::int64_t kLanes = 8;

TRTMC_INLINE Floats load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

TRTMC_INLINE void store(float* to, const Floats& values) {
  std::memcpy(to, &values, sizeof values);
}

TRTMC_INLINE float sum(const Floats& v) {
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

}  // namespace trtmc::simd
