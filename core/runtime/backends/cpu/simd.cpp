#include "cpu/simd.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <span>
#include <string_view>

#include "trtmc/error.h"

namespace trtmc::simd {
namespace {

int supported() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) return 16;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
  return 4;
}

int allowed() {
  const char* variable = std::getenv("TRTMC_CPU_VECTOR_BITS");
  const std::string_view bits = variable != nullptr ? variable : "";
  if (bits.empty() || bits == "512") return 16;
  if (bits == "256") return 8;
  if (bits == "128") return 4;
  fail("TRTMC_CPU_VECTOR_BITS is '", bits, "'; set it to 128, 256 or 512, or unset it");
}

}  // namespace

float* aligned_room(std::vector<float>& memory, std::int64_t count) {
  memory.resize(std::max<std::size_t>(memory.size(), count + kMostLanes));
  void* start = memory.data();
  std::size_t bytes = std::span(memory).size_bytes();
  return static_cast<float*>(
      std::align(kMostLanes * sizeof(float), count * sizeof(float), start, bytes));
}

int lanes() {
  static const int chosen = std::min(supported(), allowed());
  return chosen;
}

}  // namespace trtmc::simd
