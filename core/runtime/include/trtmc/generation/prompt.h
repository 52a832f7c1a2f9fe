#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trtmc/task.h"
#include "trtmc/text/chat_template.h"
#include "trtmc/text/tokenizer.h"

namespace trtmc {

struct PromptTokens {
  std::vector<Token> ids;
  bool chat = false;  ///< whether the chat template made them
};

/// Turns any kind of prompt into tokens. Safe to share between threads.
class PromptEncoder {
 public:
  explicit PromptEncoder(const Bundle& bundle);

  /// For a model that takes no images.
  PromptTokens encode(const Prompt& prompt, const GenerationOptions& options) const;

  /// The chat template's text, for a model that takes images. The template gets each content as a
  /// list of parts, with one `{"type": "image"}` for each of `options.images`. Without the
  /// template, text is returned as it is. The bundle has a tokenizer if this returns.
  std::string render_with_images(const Prompt& prompt, const GenerationOptions& options) const;

  /// A bundle with random weights may have none.
  const std::optional<Tokenizer>& tokenizer() const { return tokenizer_; }

 private:
  /// The prompt's text, or null if it goes through the chat template.
  const std::string* plain_text(const Prompt& prompt, const GenerationOptions& options) const;

  std::string bundle_name_;
  std::string family_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> template_;
};

}  // namespace trtmc
