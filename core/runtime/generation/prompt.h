#pragma once

#include <optional>
#include <vector>

#include "trtmc/task.h"
#include "trtmc/text/chat_template.h"
#include "trtmc/text/tokenizer.h"

namespace trtmc::generation {

struct PromptTokens {
  std::vector<Token> ids;
  bool chat = false;  ///< whether the chat template made them
};

/// Turns any kind of prompt into tokens.
class PromptEncoder {
 public:
  explicit PromptEncoder(const Bundle& bundle);

  PromptTokens encode(const Prompt& prompt, const GenerationOptions& options) const;
  /// A bundle with random weights may have none.
  const std::optional<Tokenizer>& tokenizer() const { return tokenizer_; }

 private:
  std::string bundle_name_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> template_;
};

}  // namespace trtmc::generation
