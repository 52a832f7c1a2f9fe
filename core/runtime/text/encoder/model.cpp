#include <utility>

#include "tasks.h"
#include "trtmc/text/encoder.h"

namespace trtmc {
namespace {

class TextEncoder final : public TextEncoding,
                          public TextEmbedding,
                          public TextClassification,
                          public Reranking,
                          public TokenClassification,
                          public QuestionAnswering,
                          public FillMask {
 public:
  TextEncoder(const Bundle& bundle, const LoadOptions& options, std::vector<TokenInput> inputs)
      : runner_(bundle, options, std::move(inputs)), mask_head_(options) {}

  Embeddings embed(std::span<const TextInput> inputs) override {
    return encoder::embed(runner_, need<TextEmbedding>(settings().embedding), inputs);
  }

  std::vector<EncodedText> encode(std::span<const TextInput> inputs) override {
    return encoder::encode(runner_, inputs);
  }

  std::vector<Outcome<Classification>> classify(std::span<const TextInput> inputs,
                                                const ClassifyOptions& options) override {
    const auto& head = need<TextClassification>(settings().classification);
    return encoder::classify(runner_, head, inputs, options);
  }

  std::vector<Outcome<Relevance>> rerank(std::span<const TextPair> pairs) override {
    return encoder::rerank(runner_, need<Reranking>(settings().reranking), pairs);
  }

  std::vector<Outcome<std::vector<Entity>>> tag(std::span<const std::string> texts,
                                                const TagOptions& options) override {
    return encoder::tag(runner_, need<TokenClassification>(settings().tagging), texts, options);
  }

  std::vector<Outcome<std::vector<Answer>>> answer(std::span<const Question> questions,
                                                   const AnswerOptions& options) override {
    const auto& head = need<QuestionAnswering>(settings().answering);
    return encoder::answer(runner_, head, questions, options);
  }

  std::vector<Outcome<MaskCandidates>> fill_mask(std::span<const std::string> texts,
                                                 const ClassifyOptions& options) override {
    return mask_head_.fill(runner_, need<FillMask>(settings().masks), texts, options);
  }

 private:
  const encoder::Settings& settings() const { return runner_.settings(); }

  template <class Interface, class Head>
  const Head& need(const std::optional<Head>& head) const {
    if (!head) {
      fail(runner_.bundle().path().string(), " is not built for ", Interface::kName,
           "; use a model that has that task");
    }
    return *head;
  }

  encoder::Runner runner_;
  encoder::MaskHead mask_head_;
};

}  // namespace

std::unique_ptr<Task> make_text_encoder(const Bundle& bundle, const LoadOptions& options) {
  return make_text_encoder_with(bundle, options, {});
}

std::unique_ptr<Task> make_text_encoder_with(const Bundle& bundle, const LoadOptions& options,
                                             std::vector<TokenInput> inputs) {
  return std::make_unique<TextEncoder>(bundle, options, std::move(inputs));
}

}  // namespace trtmc
