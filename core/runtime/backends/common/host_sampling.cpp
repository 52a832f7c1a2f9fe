#include "common/host_sampling.h"

#include <utility>

#include "trtmc/generation/sampler.h"

namespace trtmc {

StepResult sample_on_host(const Step& step, std::vector<float>& logits, std::int32_t vocabulary) {
  StepResult result;
  for (const Sequence& sequence : step.sequences) {
    const std::int32_t end = sequence.start + sequence.count;
    for (std::int32_t position = end - sequence.outputs; position < end; ++position) {
      const auto row = std::span(logits).subspan(result.tokens.size() * vocabulary, vocabulary);
      result.tokens.push_back(sample(row, sequence, position));
      if (step.logprobs) result.logprobs.push_back(log_probability(row, result.tokens.back()));
    }
  }
  if (step.logits) {
    logits.resize(result.tokens.size() * vocabulary);
    result.logits = {{std::ssize(result.tokens), vocabulary}, std::exchange(logits, {})};
  }
  return result;
}

}  // namespace trtmc
