#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trtmc/outcome.h"
#include "trtmc/task.h"
#include "trtmc/tasks/classification.h"

// The heads of text encoders. Spans count characters (code points), as Python does.

namespace trtmc {

class TextClassification : public virtual Task {
 public:
  static constexpr std::string_view kName = "text-classification";
  /// Long text is cut to the model's limit.
  virtual std::vector<Outcome<Classification>> classify(std::span<const TextInput> inputs,
                                                        const ClassifyOptions& options = {}) = 0;
};

struct Relevance {
  float score = 0;
  bool truncated = false;  ///< the pair was cut to the model's limit
};

class Reranking : public virtual Task {
 public:
  static constexpr std::string_view kName = "reranking";
  /// Scores each (query, document), as sentence-transformers' CrossEncoder does.
  virtual std::vector<Outcome<Relevance>> rerank(std::span<const TextPair> pairs) = 0;
};

/// How tokens are joined into entities, as in transformers' `aggregation_strategy`.
enum class Aggregation : std::uint8_t { kNone, kSimple, kFirst, kAverage, kMax };

struct TagOptions {
  Aggregation aggregation = Aggregation::kFirst;
};

struct Entity {
  std::string label;
  std::string text;  ///< the characters [start, end) of the input
  std::int32_t start = 0;
  std::int32_t end = 0;
  float score = 0;
};

class TokenClassification : public virtual Task {
 public:
  static constexpr std::string_view kName = "token-classification";
  /// The spans whose label is not `O`, in order. Long text is read in overlapping windows.
  virtual std::vector<Outcome<std::vector<Entity>>> tag(std::span<const std::string> texts,
                                                        const TagOptions& options = {}) = 0;
};

struct Question {
  std::string question;
  std::string context;
};

struct AnswerOptions {
  std::int32_t top_k = 1;
  std::int32_t max_answer_tokens = 15;
  /// The empty answer competes too, for models trained on questions that have none.
  bool allow_no_answer = false;
};

struct Answer {
  std::string text;  ///< the characters [start, end) of the context
  std::int32_t start = 0;
  std::int32_t end = 0;
  float score = 0;
};

class QuestionAnswering : public virtual Task {
 public:
  static constexpr std::string_view kName = "question-answering";
  /// Best first. A long context is read in overlapping windows.
  virtual std::vector<Outcome<std::vector<Answer>>> answer(std::span<const Question> questions,
                                                           const AnswerOptions& options = {}) = 0;
};

/// For each mask of a text, its candidates: `index` is a token id, and `label` the token's text.
using MaskCandidates = std::vector<std::vector<Prediction>>;

class FillMask : public virtual Task {
 public:
  static constexpr std::string_view kName = "fill-mask";
  /// A text without the model's mask token, or beyond its limit, is an error.
  virtual std::vector<Outcome<MaskCandidates>> fill_mask(std::span<const std::string> texts,
                                                         const ClassifyOptions& options = {}) = 0;
};

}  // namespace trtmc
