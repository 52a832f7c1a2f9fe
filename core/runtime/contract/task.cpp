#include "trtmc/task.h"

#include "trtmc/error.h"

namespace trtmc {

std::string_view to_string(FinishReason reason) {
  switch (reason) {
    case FinishReason::kEnd:
      return "eos";
    case FinishReason::kStop:
      return "stop";
    case FinishReason::kLength:
      return "length";
    case FinishReason::kCancelled:
      break;
  }
  return "cancelled";
}

Array<float> TextGeneration::answer_logits(const GenerationRequest& /*request*/,
                                           std::span<const Token> /*answer*/) {
  fail("this model does not give the logits of an answer");
}

GenerationResult TextGeneration::generate(const Prompt& prompt, const GenerationOptions& options,
                                          const OnText& on_text) {
  const GenerationRequest request{prompt, options};
  const auto generation = start({&request, 1});
  std::size_t sent = 0;
  for (bool running = true; running;) {
    running = generation->advance();
    const std::string_view text = generation->result(0).text;
    if (on_text && text.size() > sent && !on_text(text.substr(sent))) break;
    sent = text.size();
  }
  return generation->result(0);
}

std::vector<GenerationResult> TextGeneration::generate_batch(
    std::span<const GenerationRequest> requests) {
  const auto generation = start(requests);
  while (generation->advance()) {
  }
  std::vector<GenerationResult> results;
  results.reserve(requests.size());
  for (std::size_t i = 0; i < requests.size(); ++i) results.push_back(generation->result(i));
  return results;
}

}  // namespace trtmc
