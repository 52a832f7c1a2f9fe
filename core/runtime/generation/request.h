#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "prompt.h"
#include "settings.h"
#include "stop_filter.h"
#include "token_mask.h"
#include "trtmc/engine.h"
#include "trtmc/task.h"

namespace trtmc::generation {

using Clock = std::chrono::steady_clock;

/// What the requests of one model share.
struct ModelFacts {
  Settings settings;
  PromptEncoder prompts;
  std::string family;
  std::int32_t vocabulary = 0;
  std::int32_t sequence_length = 0;
};

/// One sequence from its prompt to its end: what it asks of a step, and what it makes of a token.
class Request {
 public:
  /// Checks the options and the prompt. `model` must outlive it.
  Request(const ModelFacts& model, PromptTokens prompt, const GenerationOptions& options);

  /// The prompt and the new tokens.
  std::span<const Token> tokens() const { return tokens_; }
  bool finished() const { return finish_reason_ != FinishReason::kCancelled; }

  /// The step's entry for the rows [start, start + count), less its slot.
  Sequence sequence(std::int32_t start, std::int32_t count);
  void accept(Token token, Clock::duration elapsed);
  /// Brings up to date a result that only this function has written to.
  void report(GenerationResult& result) const;

 private:
  void finish(FinishReason reason);

  const ModelFacts* model_;
  Lengths lengths_;
  Sampling sampling_;
  std::vector<Token> tokens_;
  TokenMask mask_;
  std::vector<Token> stop_tokens_;
  StopFilter text_;
  std::unique_ptr<TextStream> stream_;  // null without a tokenizer
  FinishReason finish_reason_ = FinishReason::kCancelled;
  Clock::duration first_token_{};
  Clock::duration last_token_{};
};

}  // namespace trtmc::generation
