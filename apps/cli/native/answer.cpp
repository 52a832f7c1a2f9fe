#include "answer.h"

#include "console.h"

namespace trtmc::cli {

GenerationResult print_answer(TextGeneration& model, const GenerationRequest& request,
                              const std::function<bool()>& cancelled) {
  const auto generation = model.start({&request, 1});
  std::size_t printed = 0;
  for (bool running = true; running && !(cancelled && cancelled());) {
    running = generation->advance();
    const std::string_view text = generation->result(0).text;
    print(text.substr(printed));
    printed = text.size();
  }
  const GenerationResult& result = generation->result(0);
  if (!result.text.ends_with('\n')) print("\n");
  return result;
}

bool was_cut(const GenerationResult& result, const GenerationOptions& options) {
  return result.finish_reason == FinishReason::kLength &&
         options.max_new_tokens != std::ssize(result.token_ids);
}

std::string explain_cut(const GenerationResult& result, const GenerationOptions& options,
                        bool is_chat) {
  const std::size_t count = result.token_ids.size();
  if (!is_chat && !options.max_new_tokens) {
    return join("stopped after new token ", count,
                "; --max-new-tokens allows more, up to the model's limit");
  }
  // The last token takes no position.
  return join("stopped because the model's context of ", result.prompt_token_ids.size() + count - 1,
              " tokens is full");
}

}  // namespace trtmc::cli
