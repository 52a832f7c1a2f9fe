#include "trtmc/generation/generator.h"

#include <algorithm>

#include "request.h"
#include "scheduler.h"
#include "trtmc/error.h"
#include "trtmc/interrupt.h"

namespace trtmc {
namespace generation {
namespace {

ModelFacts read_facts(const Bundle& bundle, const Decoder& decoder) {
  const Limits& limits = decoder.limits();
  if (std::min({limits.sequence_length, limits.step_tokens, limits.step_sequences,
                limits.step_outputs, decoder.vocabulary()}) < 1) {
    bundle.damaged("its decoder has a limit of zero");
  }
  ModelFacts facts{read_settings(bundle), PromptEncoder(bundle), bundle.family(),
                   decoder.vocabulary(), limits.sequence_length};
  for (const auto& token : {facts.settings.forced_first_token, facts.settings.forced_last_token}) {
    if (token && (*token < 0 || *token >= facts.vocabulary)) {
      fail(bundle.path().string(), " forces the token id ", *token, " and its model has 0 to ",
           facts.vocabulary - 1, "; correct generation_config.json and build it again");
    }
  }
  return facts;
}

class TextGenerator final : public TextGeneration {
 public:
  TextGenerator(const Bundle& bundle, std::unique_ptr<Decoder> decoder)
      : scheduler_(std::move(decoder)), facts_(read_facts(bundle, scheduler_.decoder())) {}

  std::unique_ptr<Generation> start(std::span<const GenerationRequest> requests) override {
    std::vector<Request> checked;
    checked.reserve(requests.size());
    for (const auto& [prompt, options] : requests) {
      check_interrupt();
      const auto located = [&](const Error& error) {
        const std::string place = "the request at index " + std::to_string(checked.size()) + ": ";
        return (requests.size() > 1 ? place : "") + error.what();
      };
      try {
        checked.emplace_back(facts_, facts_.prompts.encode(prompt, options), options);
      } catch (const UsageError& error) {
        throw UsageError(located(error));
      } catch (const Error& error) {
        throw Error(located(error));
      }
    }
    return std::make_unique<Batch>(scheduler_, std::move(checked));
  }

  Array<float> logits(std::span<const Token> tokens) override {
    std::vector<Request> requests;
    requests.emplace_back(facts_, PromptTokens{{tokens.begin(), tokens.end()}},
                          GenerationOptions{});
    Array<float> result{{std::ssize(tokens), facts_.vocabulary}, {}};
    result.values.reserve(tokens.size() * facts_.vocabulary);
    Batch batch(scheduler_, std::move(requests), &result.values);
    while (batch.advance()) {
    }
    return result;
  }

 private:
  Scheduler scheduler_;
  ModelFacts facts_;
};

}  // namespace
}  // namespace generation

std::unique_ptr<Task> text_generator_over(const Bundle& bundle, std::unique_ptr<Decoder> decoder) {
  return std::make_unique<generation::TextGenerator>(bundle, std::move(decoder));
}

std::unique_ptr<Task> make_text_generator(const Bundle& bundle, const LoadOptions& options) {
  return text_generator_over(bundle, open_decoder(bundle, "decoder", options));
}

}  // namespace trtmc
