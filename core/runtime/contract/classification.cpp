#include "trtmc/tasks/classification.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "trtmc/error.h"

namespace trtmc {

void check_options(const ClassifyOptions& options) {
  if (options.top_k < 0) fail<UsageError>("top_k is ", options.top_k, "; expected 0 or more");
}

std::vector<Prediction> best_predictions(std::span<const float> logits, Scoring scoring,
                                         const ClassifyOptions& options) {
  check_options(options);
  if (logits.empty() || !std::ranges::all_of(logits, [](float x) { return std::isfinite(x); })) {
    fail("the model gave scores that are not numbers; build it with --precision bf16 or fp32");
  }
  std::vector<std::int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto kept = options.top_k == 0 ? std::ssize(order)
                                       : std::min<std::ptrdiff_t>(options.top_k, std::ssize(order));
  std::ranges::partial_sort(order, order.begin() + kept, [&](std::int32_t a, std::int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  order.resize(kept);

  if (options.logits) scoring = Scoring::kNone;
  const float top = logits[order[0]];
  double total = 0;
  if (scoring == Scoring::kSoftmax) {
    for (const float logit : logits) total += std::exp(logit - top);
  }
  std::vector<Prediction> predictions;
  for (const std::int32_t index : order) {
    float score = logits[index];
    if (scoring == Scoring::kSoftmax) score = static_cast<float>(std::exp(score - top) / total);
    if (scoring == Scoring::kSigmoid) score = 1 / (1 + std::exp(-score));
    predictions.push_back({.index = index, .score = score});
  }
  return predictions;
}

}  // namespace trtmc
