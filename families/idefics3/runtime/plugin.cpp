#include <algorithm>
#include <array>
#include <sstream>

#include "tiles.h"
#include "trtmc/generation/prepared.h"
#include "trtmc/interrupt.h"
#include "trtmc/load.h"
#include "trtmc/media/image_model.h"

namespace idefics3 {
namespace {

using namespace trtmc;

class Prompts {
 public:
  Prompts(const Bundle& bundle, const LoadOptions& options, std::int32_t limit)
      : tower_(bundle, "vision", options), limit_(limit) {
    std::istringstream fields{std::string(bundle.text("tiling"))};
    std::string filter;
    auto& [longest_edge, tile, split, named, rows] = tiling_;
    fields >> longest_edge >> tile >> split >> filter >> rows >> token_;
    if (!fields || longest_edge < 0 || tile < 1 || tile > 8192 || rows < 1 || rows > tile * tile) {
      bundle.damaged("its section tiling cannot be read");
    }
    named = filter_named(filter);
  }

  PreparedRequest prepare(const PromptEncoder& encoder, const GenerationRequest& request) {
    const auto& [prompt, options] = request;
    std::vector<Image> tiles;
    std::vector<std::string> texts;
    for (const ImageInput& image : options.images) {
      check_interrupt();
      texts.push_back(tiling_.add(image, tiles));
      if (std::ssize(tiles) * tiling_.rows > limit_) break;  // refused below
    }
    const std::int64_t rows = std::ssize(tiles) * tiling_.rows;
    if (rows > limit_) {
      fail("idefics3 takes at most ", limit_, " tokens, and the first ", texts.size(),
           " of the images take ", rows, "; give fewer");
    }

    PreparedRequest prepared{.options = options};
    prepared.options.images.clear();
    if (std::holds_alternative<std::vector<Token>>(prompt)) {
      prepared.prompt = encoder.encode(prompt, prepared.options).ids;
    } else {
      const std::string text = expand(encoder.render_with_images(prompt, options), texts);
      prepared.chat = options.chat_template;
      // The template writes every special token itself.
      prepared.prompt = prepared.chat
                            ? encoder.tokenizer()->encode(text, {.add_special_tokens = false}).ids
                            : encoder.encode(text, {.chat_template = false}).ids;
    }
    // The decode loop refuses a prompt that is too long, so that needs no embeddings.
    if (!tiles.empty() && std::ssize(prepared.prompt) <= limit_) {
      std::vector<ImageView> views(tiles.size());
      std::ranges::transform(tiles, views.begin(), ImageView::of);
      prepared.embeddings = std::move(tower_.run(views, std::array{std::string("embeddings")})[0]);
      prepared.embeddings.shape = {rows, prepared.embeddings.shape.back()};
      prepared.placeholder = token_;
    }
    return prepared;
  }

 private:
  static std::string expand(std::string text, const std::vector<std::string>& images) {
    std::size_t marks = 0;
    for (auto at = text.find(kMark); at != text.npos; at = text.find(kMark, at), ++marks) {
      const std::string_view image = marks < images.size() ? images[marks] : kMark;
      text.replace(at, kMark.size(), image);
      at += image.size();
    }
    if (marks != images.size()) {
      fail<UsageError>("the prompt has ", kMark, " ", marks, " times, for ", images.size(),
                       " images; expected it once for each, which the chat template does itself");
    }
    return text;
  }

  ImageEngine tower_;
  std::int32_t limit_;
  Tiling tiling_;
  Token token_ = 0;
};

std::unique_ptr<Task> create(const Bundle& bundle, const LoadOptions& options) {
  auto generation = open_generation(bundle, options);
  auto prompts = std::make_shared<Prompts>(bundle, options, generation->limits().sequence_length);
  return text_generation_over(std::move(generation), [prompts](const auto&... arguments) {
    return prompts->prepare(arguments...);
  });
}

}  // namespace
}  // namespace idefics3

TRTMC_FAMILY(idefics3::create)
