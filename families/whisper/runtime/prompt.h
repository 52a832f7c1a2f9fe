#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trtmc/bundle.h"
#include "trtmc/generation/prepared.h"
#include "trtmc/tasks/speech.h"

namespace whisper {

using trtmc::Token;

/// The special tokens: how a window's answer starts, and what may follow.
class Prompts {
 public:
  explicit Prompts(const trtmc::Bundle& bundle);

  Token end() const { return end_; }
  /// Tokens from this one on are times within the window.
  Token first_timestamp() const { return no_timestamps_ + 1; }
  /// How many tokens come before the answer.
  std::size_t size(bool timestamps) const;

  /// The code of the language that the options or the checkpoint fix, or "" to detect it.
  std::string language(const trtmc::TranscribeOptions& options) const;
  std::string language_of(Token token) const;

  /// Without a language, the rest of the prompt is generated: the likeliest language, then forced
  /// tokens. The encoder so runs once for both the detection and the answer.
  trtmc::PreparedRequest request(const std::string& language, bool timestamps,
                                 const trtmc::TranscribeOptions& options,
                                 std::int32_t sequence_length) const;

 private:
  Token likeliest_language(std::span<const float> logits) const;
  void follow_timestamp_rules(std::span<const Token> answer, std::span<float> logits) const;

  Token start_ = 0;
  Token end_ = 0;
  Token no_timestamps_ = 0;
  std::size_t vocabulary_ = 0;
  std::optional<std::int32_t> latest_first_timestamp_;
  std::vector<Token> never_first_;
  std::map<std::string, Token> languages_;    // empty if the model knows only English
  std::map<std::string, std::string> codes_;  // by name and by code
  std::string language_;
  Token task_ = 0;
  Token translate_ = 0;
};

}  // namespace whisper
