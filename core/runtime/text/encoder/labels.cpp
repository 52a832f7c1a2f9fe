// Heads with one row of logits for each input: classification and reranking.

#include <utility>

#include "tasks.h"

namespace trtmc::encoder {

std::vector<Outcome<Classification>> classify(Runner& runner, const Classifier& head,
                                              std::span<const TextInput> inputs,
                                              const ClassifyOptions& options) {
  check_options(options);
  std::vector<bool> truncated(inputs.size());
  return runner.each<Classification>(
      inputs.size(), {"logits", false, head.labels.size()},
      [&](std::size_t i) {
        std::vector texts{runner.tokenize(inputs[i], head.preparation)};
        truncated[i] = texts[0].truncated;
        return texts;
      },
      [&](std::size_t i, std::span<const Array<float>> logits) {
        auto predictions = best_predictions(logits[0].values, head.scoring, options);
        for (Prediction& prediction : predictions) prediction.label = head.labels[prediction.index];
        return Classification{std::move(predictions), truncated[i]};
      });
}

std::vector<Outcome<Relevance>> rerank(Runner& runner, const Classifier& head,
                                       std::span<const TextPair> pairs) {
  const std::vector<TextInput> inputs(pairs.begin(), pairs.end());
  std::vector<Outcome<Relevance>> results;
  results.reserve(pairs.size());
  for (const auto& outcome : classify(runner, head, inputs, {})) {
    if (outcome.ok()) {
      const Classification& found = outcome.value();
      results.emplace_back(Relevance{found.predictions[0].score, found.truncated});
    } else {
      results.emplace_back(Error(outcome.error()));
    }
  }
  return results;
}

}  // namespace trtmc::encoder
