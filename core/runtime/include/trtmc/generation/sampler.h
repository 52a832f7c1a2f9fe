#pragma once

#include <cstdint>
#include <span>

#include "trtmc/engine.h"

namespace trtmc {

/// Chooses a token from the logits of the sequence's row at `position`, as `Sampling` defines.
/// Logits that hold NaN or +infinity, and a mask that leaves no token, are errors.
Token sample(std::span<const float> logits, const Sequence& sequence, std::int32_t position);

/// log(softmax(logits))[token].
float log_probability(std::span<const float> logits, Token token);

/// Throws a UsageError for a value outside its range.
void check_sampling(const Sampling& sampling);

/// Throws the error for logits that are not numbers.
[[noreturn]] void fail_invalid_logits();

}  // namespace trtmc
