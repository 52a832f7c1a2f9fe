#pragma once

#include <span>
#include <vector>

#include "common/description.h"
#include "common/pages.h"
#include "cpu/ort.h"

namespace trtmc {

/// What the attention nodes of one session share.
struct AttentionState {
  std::vector<CacheShape> caches;
  int threads = 1;
  std::span<const PageMemory::Address> pages;  ///< of the step that is running
  std::vector<float> scratch;                  ///< the pages of attention without a cache
};

/// trtmc.CachedAttention or trtmc.PackedAttention, as an ONNX Runtime operator.
struct AttentionOp : ort::CustomOp {
  AttentionOp(AttentionState& shared, bool with_cache);

  AttentionState* state;
  bool cached;
};

}  // namespace trtmc
