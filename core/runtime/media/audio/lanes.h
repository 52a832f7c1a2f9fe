#pragma once

// On x86-64 a function marked TRTMC_AUDIO_KERNEL also gets an AVX2 version, chosen at load.
#if defined(__x86_64__) && defined(__GLIBC__)
#define TRTMC_AUDIO_KERNEL __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define TRTMC_AUDIO_KERNEL
#endif

namespace trtmc::media {

inline constexpr int kLanes = 8;

/// Eight floats at any float's address, in the compiler's portable notation.
struct __attribute__((packed, may_alias)) Lanes {
  using Values = float __attribute__((vector_size(kLanes * sizeof(float))));
  Values values;
};

}  // namespace trtmc::media
