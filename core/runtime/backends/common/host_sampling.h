#pragma once

#include <cstdint>
#include <vector>

#include "trtmc/engine.h"

namespace trtmc {

/// A step's result from `logits`, which starts with a row for each of its outputs, in order. If the
/// step asks for the logits, the result takes them.
StepResult sample_on_host(const Step& step, std::vector<float>& logits, std::int32_t vocabulary);

}  // namespace trtmc
