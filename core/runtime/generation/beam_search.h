#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "settings.h"
#include "token_mask.h"

namespace trtmc::generation {

struct BeamOptions {
  std::size_t width = 1;
  float length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::kUnlikely;
  std::size_t end_tokens = 1;  ///< how many the model has
};

/// The beams of one request, kept as transformers keeps them. It starts with one, the prompt. In a
/// round, every beam offers its scores and then all advance together.
class BeamSearch {
 public:
  /// Whether a sequence is complete, its length aside.
  using Ends = std::function<bool(std::span<const Token>)>;

  BeamSearch(const BeamOptions& options, const Lengths& lengths, std::span<const Token> prompt);

  /// The running beams, the best first. None are left at the end.
  std::size_t size() const { return running_.size(); }
  std::span<const Token> tokens(std::size_t beam) const { return running_[beam].tokens; }

  /// Takes the log-probabilities of a beam's next token, and says whether the round is complete.
  bool offer(std::size_t beam, std::span<const float> scores);
  /// Says which of the beams before each new one continues.
  std::vector<std::size_t> advance(const Ends& ends);
  /// The result, prompt included, once no beam is running.
  std::span<const Token> best() const;

 private:
  struct Beam {
    float score = 0;
    std::vector<Token> tokens;
  };
  struct Candidate {
    float score = 0;
    std::size_t beam = 0;
    Token token = 0;
  };

  static bool better(const Candidate& left, const Candidate& right);
  float penalised(float score, std::size_t length) const;
  void keep_finished(Beam beam);
  bool may_improve() const;

  BeamOptions options_;
  Lengths lengths_;
  std::vector<Beam> running_;
  std::vector<Beam> finished_;         // the best first, by penalised score
  std::vector<Candidate> candidates_;  // a heap, with the worst on top
  std::size_t offers_ = 0;
};

}  // namespace trtmc::generation
