#pragma once

#include <cstdint>

namespace trtmc {

/// How a token is chosen from logits. The steps apply in this order: the repetition penalty, the
/// mask of allowed tokens, temperature, top-k, top-p, min-p. Tokens that tie at a cut are all kept.
///
/// The draw is argmax(logit / temperature + gumbel(seed, position, token)), where `position` is the
/// position of the row that gave the logits. It depends on no earlier draw and on no other
/// sequence, so every backend and every batch makes the same choice, near-ties aside.
struct Sampling {
  float temperature = 0;   ///< 0 is greedy; the lowest id wins a tie
  std::int32_t top_k = 0;  ///< 0 is off
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  std::uint64_t seed = 0;
};

/// A bijective 32-bit mixer (Chris Wellons' "lowbias32" constants).
constexpr std::uint32_t mix(std::uint32_t x) {
  x = (x ^ (x >> 16U)) * 0x7feb352dU;
  x = (x ^ (x >> 15U)) * 0x846ca68bU;
  return x ^ (x >> 16U);
}

/// Names the random stream of one row.
constexpr std::uint32_t noise_key(std::uint64_t seed, std::int32_t position) {
  const auto low = static_cast<std::uint32_t>(seed);
  const auto high = static_cast<std::uint32_t>(seed >> 32U);
  return mix(mix(mix(low + 0x9e3779b9U) ^ high) + static_cast<std::uint32_t>(position));
}

/// Uniform in (0, 1); the Gumbel noise is -log(-log(u)).
constexpr float uniform_noise(std::uint32_t key, std::int32_t token) {
  const std::uint32_t bits = mix(mix(static_cast<std::uint32_t>(token)) ^ key) >> 9U;
  return (static_cast<float>(bits) + 0.5F) / 8388608.0F;
}

}  // namespace trtmc
