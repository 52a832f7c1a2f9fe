#include "trtmc/generation/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <vector>

#include "scores.h"
#include "trtmc/error.h"

namespace trtmc {
namespace {

using namespace generation;

// One pass over the values, and a second over the winning block alone.
Token argmax(std::span<const float> values) {
  constexpr std::size_t kBlock = 256;
  float best = -kInfinity;
  std::size_t winner = 0;
  for (std::size_t start = 0; start < values.size(); start += kBlock) {
    const float value = maximum(values.subspan(start, std::min(kBlock, values.size() - start)));
    if (value > best) {
      best = value;
      winner = start;
    }
  }
  if (best == -kInfinity) fail_no_token();
  return static_cast<Token>(std::ranges::find(values.subspan(winner), best) - values.begin());
}

double mass(std::span<const float> scores) {
  double sum = 0;
  for (const float score : scores) sum += std::exp(score);
  return sum;
}

// The lowest score with less than `top_p` of the mass above it. Halving selects it without a sort.
float nucleus_cut(std::vector<float>& scores, float top_p) {
  const double total = mass(scores);
  // Together, the scores below this floor cannot reach the mass that is dropped.
  const double floor = std::log((1.0 - top_p) * total / static_cast<double>(scores.size()));
  std::erase_if(scores, [&](float score) { return score < std::min(floor, 0.0); });
  double missing = top_p * total;
  std::span<float> rest(scores);
  while (rest.size() > 1) {
    const std::size_t half = rest.size() / 2;
    std::ranges::nth_element(rest, rest.begin() + static_cast<std::ptrdiff_t>(half),
                             std::greater{});
    const double upper = mass(rest.first(half));
    if (upper >= missing) {
      rest = rest.first(half);
    } else {
      missing -= upper;
      rest = rest.subspan(half);
    }
  }
  return rest.front();
}

// The lowest score that top-k, top-p and min-p all keep. The best score is 0.
float lowest_kept(std::span<const float> scores, const Sampling& sampling) {
  float cut = std::log(sampling.min_p);
  const bool top_k = sampling.top_k > 0 && static_cast<std::size_t>(sampling.top_k) < scores.size();
  if (!top_k && sampling.top_p == 1) return cut;
  std::vector<float> kept;
  if (top_k) {
    kept.resize(sampling.top_k);
    std::ranges::partial_sort_copy(scores, kept, std::greater{});
    const float kth = kept.back();
    kept.resize(std::ranges::count_if(scores, [&](float score) { return score >= kth; }), kth);
    cut = std::max(cut, kth);
  } else {
    kept.assign(scores.begin(), scores.end());
  }
  return sampling.top_p == 1 ? cut : std::max(cut, nucleus_cut(kept, sampling.top_p));
}

// The Gumbel noise is below -log(1 - u), which the exponent of 1 - u bounds without a logarithm.
float noise_bound(float uniform) {
  constexpr float kAboveLog2 = 0.7F;
  return kAboveLog2 * static_cast<float>(127 - (std::bit_cast<std::int32_t>(1 - uniform) >> 23));
}

Token draw(std::span<const float> scores, float cut, std::uint32_t key) {
  float best = -kInfinity;
  Token winner = 0;
  for (Token token = 0; token < static_cast<Token>(scores.size()); ++token) {
    const float score = scores[token];
    if (score < cut) continue;
    const float uniform = uniform_noise(key, token);
    if (score + noise_bound(uniform) <= best) continue;
    const float value = score - std::log(-std::log(uniform));
    if (value > best) {
      best = value;
      winner = token;
    }
  }
  return winner;
}

}  // namespace

void fail_invalid_logits() {
  fail(
      "the model gave logits that are NaN or infinite; if it is built at fp16, build it with "
      "--precision bf16 or fp32, and otherwise check its weights");
}

void check_sampling(const Sampling& sampling) {
  const auto require = [](bool valid, const char* name, auto value, const char* expected) {
    if (!valid) fail<UsageError>(name, " is ", value, "; expected ", expected);
  };
  require(sampling.temperature >= 0 && sampling.temperature < kInfinity, "temperature",
          sampling.temperature, "a finite number above 0, or 0 for greedy");
  require(sampling.top_k >= 0, "top_k", sampling.top_k, "1 or more, or 0 for no limit");
  require(sampling.top_p > 0 && sampling.top_p <= 1, "top_p", sampling.top_p, "above 0, up to 1");
  require(sampling.min_p >= 0 && sampling.min_p <= 1, "min_p", sampling.min_p, "0 to 1");
  require(sampling.repetition_penalty > 0 && sampling.repetition_penalty < kInfinity,
          "repetition_penalty", sampling.repetition_penalty,
          "a finite number above 0, where 1 is no penalty");
}

Token sample(std::span<const float> logits, const Sequence& sequence, std::int32_t position) {
  const Sampling& sampling = sequence.sampling;
  check_sampling(sampling);
  if (position < 0) fail<UsageError>("position is ", position, "; expected 0 or more");
  const Token unchanged = argmax(logits);  // also finds a NaN that the mask would hide
  const bool penalised = sampling.repetition_penalty != 1;
  if (sampling.temperature == 0 && !penalised && sequence.allowed.empty()) return unchanged;

  std::vector<float> scores(logits.begin(), logits.end());
  if (penalised) {
    const auto seen = std::min(sequence.history.size(), static_cast<std::size_t>(position) + 1);
    penalise(scores, sequence.history.first(seen), sampling.repetition_penalty);
  }
  if (!sequence.allowed.empty()) mask(scores, sequence.allowed);
  const Token greedy = argmax(scores);
  if (sampling.temperature == 0) return greedy;

  // The shift changes no probability, and keeps a tiny temperature from overflowing.
  const float best = scores[greedy];
  for (float& score : scores) score = (score - best) / sampling.temperature;
  return draw(scores, lowest_kept(scores, sampling), noise_key(sampling.seed, position));
}

float log_probability(std::span<const float> logits, Token token) {
  check_token(logits, token);
  const float best = logits[argmax(logits)];
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - best);
  return static_cast<float>(logits[token] - best - std::log(sum));
}

}  // namespace trtmc
