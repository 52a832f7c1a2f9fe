// Attention over pages, up to four queries at a time so that each key and value loaded is used four
// times. Decoding is bound by reading the cache once; a prompt is bound by multiply-adds.

#include "cpu/attention.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/simd.h"

namespace trtmc {
namespace {

using Index = std::int64_t;
using namespace simd;
constexpr Index kTile = 2 * kLanes;
static_assert(kPageTokens % kTile == 0);

// For x <= 0, as 2^n * e^r with |r| <= ln(2) / 2. Below -87, where floats run out, it gives 0.
TRTMC_INLINE Floats exponential(const Floats& x) {
  constexpr float kRound = 12582912.0F;  // 1.5 * 2^23: adding it leaves an integer in the low bits
  const Floats shifted = x * 1.44269504F + kRound;
  const Floats n = shifted - kRound;
  const Floats r = x - n * 0.693359375F + n * 2.12194440e-4F;
  Floats series = Floats{} + 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * r + term;
  }
  const Integers power = (__builtin_bit_cast(Integers, shifted) + 127) << 23;
  return x < -87.0F ? Floats{} : series * __builtin_bit_cast(Floats, power);
}

TRTMC_INLINE float* page_at(const AttentionJob& job, Index token) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<float*>(job.pages[token / kPageTokens]) + job.offset;
}

// Element d of the token's key is at [d * kPageTokens].
TRTMC_INLINE float* key_at(const AttentionJob& job, Index kv_head, Index token) {
  return page_at(job, token) + kv_head * job.shape.key_width * kPageTokens + token % kPageTokens;
}

TRTMC_INLINE float* value_at(const AttentionJob& job, Index kv_head, Index token) {
  return page_at(job, token) + job.shape.kv_heads * job.shape.key_width * kPageTokens +
         (kv_head * kPageTokens + token % kPageTokens) * job.shape.value_width;
}

// To the scores of the keys [from, to).
TRTMC_INLINE void add_biases(const AttentionJob& job, Index head, Index position, Index from,
                             Index to, float* scores) {
  if (job.relative_bias != nullptr) {
    const float* centre = job.relative_bias + head * (2 * job.span + 1) + job.span;
    const Index near = std::clamp(position - job.span, from, to);
    const Index far = std::clamp(position + job.span, from, to);
    for (Index key = from; key < near; ++key) scores[key] += centre[-job.span];
    for (Index key = near; key < far; ++key) scores[key] += centre[key - position];
    for (Index key = far; key < to; ++key) scores[key] += centre[job.span];
  }
  if (job.key_bias != nullptr) {
    // Finite, so that a query whose keys are all hidden still has weights.
    for (Index key = from; key < to; ++key) scores[key] += std::max(job.key_bias[key], -1e30F);
  }
}

// Turns the scores [from, length) into unnormalised weights, and the rest into zeros.
TRTMC_INLINE float softmax(float* scores, Index from, Index length, Index padded) {
  std::fill(scores, scores + from, -std::numeric_limits<float>::infinity());
  std::fill(scores + length, scores + padded, -std::numeric_limits<float>::infinity());
  Floats highest = load(scores);
  for (Index i = kLanes; i < padded; i += kLanes) {
    const Floats next = load(scores + i);
    highest = next > highest ? next : highest;
  }
  float top = highest[0];
  for (Index lane = 1; lane < kLanes; ++lane) top = std::max(top, highest[lane]);

  Floats sums{};
  for (Index i = 0; i < padded; i += kLanes) {
    const Floats weights = exponential(load(scores + i) - top);
    store(scores + i, weights);
    sums += weights;
  }
  return sum(sums);
}

// `scores` has room for kRows rows of `padded` keys.
template <int kRows>
TRTMC_INLINE void attend_rows(const AttentionJob& job, Index kv_head, Index first, float* scores) {
  const Index group = job.heads / job.shape.kv_heads;
  const Index key_width = job.shape.key_width;
  const Index value_width = job.shape.value_width;
  const float* q[kRows];
  float* out[kRows];
  Index froms[kRows];
  Index lengths[kRows];
  for (int r = 0; r < kRows; ++r) {
    const Index row = (first + r) / group;
    const Index head = row * job.heads + kv_head * group + (first + r) % group;
    q[r] = job.q + head * key_width;
    out[r] = job.out + head * value_width;
    froms[r] = std::max<Index>(job.start + row - job.window, 0);
    lengths[r] = std::min(job.start + row + 1 + (job.causal ? 0 : job.window), job.length);
  }
  const Index length = lengths[kRows - 1];
  const Index padded = (length + kTile - 1) / kTile * kTile;

  const Index begin = froms[0] / kTile * kTile;

  for (Index token = begin; token < padded; token += kTile) {
    Floats low[kRows] = {};
    Floats high[kRows] = {};
    const float* keys = key_at(job, kv_head, token);
    for (Index d = 0; d < key_width; ++d, keys += kPageTokens) {
      for (int r = 0; r < kRows; ++r) {
        low[r] += q[r][d] * load(keys);
        high[r] += q[r][d] * load(keys + kLanes);
      }
    }
    for (int r = 0; r < kRows; ++r) {
      store(scores + r * padded + token, low[r] * job.scale);
      store(scores + r * padded + token + kLanes, high[r] * job.scale);
    }
  }

  float sums[kRows];
  for (int r = 0; r < kRows; ++r) {
    add_biases(job, kv_head * group + (first + r) % group, job.start + (first + r) / group,
               froms[r], lengths[r], scores + r * padded);
    sums[r] =
        softmax(scores + r * padded + begin, froms[r] - begin, lengths[r] - begin, padded - begin);
    std::fill_n(out[r], value_width, 0.0F);
  }

  // Page by page, so that a page's values stay in the first-level cache across their columns.
  for (Index token = begin; token < length; token += kPageTokens - token % kPageTokens) {
    const float* values = value_at(job, kv_head, token);
    const float* weights = scores + token;
    const Index tokens = std::min<Index>(kPageTokens - token % kPageTokens, length - token);
    Index d = 0;
    for (; d + kTile <= value_width; d += kTile) {
      Floats low[kRows] = {};
      Floats high[kRows] = {};
      for (Index t = 0; t < tokens; ++t) {
        for (int r = 0; r < kRows; ++r) {
          low[r] += weights[r * padded + t] * load(values + t * value_width + d);
          high[r] += weights[r * padded + t] * load(values + t * value_width + d + kLanes);
        }
      }
      for (int r = 0; r < kRows; ++r) {
        store(out[r] + d, load(out[r] + d) + low[r]);
        store(out[r] + d + kLanes, load(out[r] + d + kLanes) + high[r]);
      }
    }
    for (; d < value_width; ++d) {
      for (int r = 0; r < kRows; ++r) {
        for (Index t = 0; t < tokens; ++t) {
          out[r][d] += weights[r * padded + t] * values[t * value_width + d];
        }
      }
    }
  }
  for (int r = 0; r < kRows; ++r) {
    for (Index d = 0; d < value_width; ++d) out[r][d] /= sums[r];
  }
}

TRTMC_FOR_EACH_CPU
void attend_range(const AttentionJob& job, Index kv_head, Index first, Index last, float* scores) {
  for (; last - first >= 4; first += 4) attend_rows<4>(job, kv_head, first, scores);
  if (last - first == 3) attend_rows<3>(job, kv_head, first, scores);
  if (last - first == 2) attend_rows<2>(job, kv_head, first, scores);
  if (last - first == 1) attend_rows<1>(job, kv_head, first, scores);
}

}  // namespace

void append(const AttentionJob& job, Index kv_head) {
  const CacheShape& shape = job.shape;
  for (Index row = 0; row < job.length - job.start; ++row) {
    const Index head = row * shape.kv_heads + kv_head;
    float* key = key_at(job, kv_head, job.start + row);
    for (Index d = 0; d < shape.key_width; ++d)
      key[d * kPageTokens] = job.k[head * shape.key_width + d];
    std::copy_n(job.v + head * shape.value_width, shape.value_width,
                value_at(job, kv_head, job.start + row));
  }
}

void attend(const AttentionJob& job, Index kv_head, Index first, Index last) {
  thread_local std::vector<float> scores;
  scores.resize(std::max<std::size_t>(scores.size(), 4 * (job.length + kTile)));
  attend_range(job, kv_head, first, last, scores.data());
}

}  // namespace trtmc
