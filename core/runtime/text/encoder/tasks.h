#pragma once

#include "runner.h"
#include "trtmc/tasks/text.h"

// Each task of a text encoder, as its interface describes it.

namespace trtmc::encoder {

Embeddings embed(Runner& runner, const Preparation& preparation, std::span<const TextInput> inputs);
std::vector<EncodedText> encode(Runner& runner, std::span<const TextInput> inputs);

std::vector<Outcome<Classification>> classify(Runner& runner, const Classifier& head,
                                              std::span<const TextInput> inputs,
                                              const ClassifyOptions& options);
std::vector<Outcome<Relevance>> rerank(Runner& runner, const Classifier& head,
                                       std::span<const TextPair> pairs);

std::vector<Outcome<std::vector<Entity>>> tag(Runner& runner, const Tagger& head,
                                              std::span<const std::string> texts,
                                              const TagOptions& options);

std::vector<Outcome<std::vector<Answer>>> answer(Runner& runner, const Reader& head,
                                                 std::span<const Question> questions,
                                                 const AnswerOptions& options);

/// The engine `mask_head`. It is as large as the vocabulary, so it opens when it is first used.
class MaskHead {
 public:
  explicit MaskHead(const LoadOptions& options) : options_(options) {}

  std::vector<Outcome<MaskCandidates>> fill(Runner& runner, const Mask& mask,
                                            std::span<const std::string> texts,
                                            const ClassifyOptions& options);

 private:
  Array<float> logits(const Bundle& bundle, std::span<const std::span<const float>> states);

  LoadOptions options_;
  std::unique_ptr<Engine> engine_;
  std::mutex mutex_;
};

}  // namespace trtmc::encoder
