#include "trtmc/generation/prompt.h"

#include <nlohmann/json.hpp>

#include "../text/utf8.h"
#include "image_parts.h"
#include "trtmc/error.h"

namespace trtmc {
namespace {

std::string to_json(const Message& message) {
  const auto quoted = [](const std::string& text) {
    if (!utf8::is_valid(text)) {
      fail("a message is not UTF-8 from byte ", utf8::valid_prefix(text), "; convert it to UTF-8");
    }
    return nlohmann::json(text).dump();
  };
  return R"({"role":)" + quoted(message.role) + R"(,"content":)" + quoted(message.content) + "}";
}

std::string to_json(const std::vector<Message>& messages) {
  std::string items;
  for (const Message& message : messages) items += (items.empty() ? "" : ",") + to_json(message);
  return "[" + items + "]";
}

// The caller's JSON is spliced rather than written anew, so its key order and numbers survive.
std::string with_system(std::string messages, const std::string& system) {
  const auto json = nlohmann::json::parse(messages, nullptr, /*allow_exceptions=*/false);
  if (!json.is_array() || json.empty()) {
    fail<UsageError>("the messages are not a JSON array with at least one message; give one such ",
                     R"(as [{"role": "user", "content": "Hi"}])");
  }
  if (json[0].contains("role") && json[0]["role"] == "system") {
    fail<UsageError>("system is set and the first message is a system message too; keep one");
  }
  return messages.insert(messages.find('[') + 1, to_json(Message{"system", system}) + ",");
}

std::string to_json(const Prompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    return to_json(std::vector<Message>{{"user", *text}});
  }
  if (const auto* messages = std::get_if<std::vector<Message>>(&prompt)) return to_json(*messages);
  return std::get<MessagesJson>(prompt).json;
}

std::string conversation(const Prompt& prompt, const GenerationOptions& options) {
  return options.system ? with_system(to_json(prompt), *options.system) : to_json(prompt);
}

void refuse_chat_options(const GenerationOptions& options, const std::string& reason) {
  if (!options.system && options.template_args.empty()) return;
  fail<UsageError>(options.system ? "a system prompt" : "a template argument",
                   " needs a chat template, and ", reason, "; leave it out");
}

std::vector<Token> encode_plain(const Tokenizer& tokenizer, const std::string& text) {
  Encoding encoding = tokenizer.encode(text);
  auto& ids = encoding.ids;
  // Text that was formatted by hand may already begin with the token that the tokenizer adds.
  if (ids.size() >= 2 && ids[0] == ids[1] && encoding.sequence_ids[0] < 0 &&
      encoding.sequence_ids[1] == 0) {
    ids.erase(ids.begin());
  }
  return std::move(ids);
}

}  // namespace

PromptEncoder::PromptEncoder(const Bundle& bundle)
    : bundle_name_(bundle.path().string()), family_(bundle.family()) {
  if (bundle.has(Tokenizer::kSection)) tokenizer_.emplace(bundle);
  if (bundle.has(ChatTemplate::kSection)) template_.emplace(bundle);
}

const std::string* PromptEncoder::plain_text(const Prompt& prompt,
                                             const GenerationOptions& options) const {
  if (!tokenizer_) {
    fail<UsageError>(bundle_name_, " has no tokenizer; give the prompt as token ids");
  }
  if (template_ && options.chat_template) return nullptr;
  const std::string reason = template_ ? "it is turned off" : bundle_name_ + " has none";
  const auto* text = std::get_if<std::string>(&prompt);
  if (text == nullptr) {
    fail<UsageError>("messages need a chat template, and ", reason, "; give the prompt as text");
  }
  refuse_chat_options(options, reason);
  return text;
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): `plain_text` checks both
PromptTokens PromptEncoder::encode(const Prompt& prompt, const GenerationOptions& options) const {
  if (!options.images.empty()) {
    fail<UsageError>(bundle_name_, " is a ", family_,
                     " model, which takes no images; leave them out, or use a model that does");
  }
  if (const auto* ids = std::get_if<std::vector<Token>>(&prompt)) {
    refuse_chat_options(options, "token ids are used as they are");
    return {*ids};
  }
  if (const auto* text = plain_text(prompt, options)) return {encode_plain(*tokenizer_, *text)};
  const std::string text = template_->render(conversation(prompt, options), options.template_args);
  // The template writes every special token itself.
  return {tokenizer_->encode(text, {.add_special_tokens = false}).ids, true};
}

std::string PromptEncoder::render_with_images(const Prompt& prompt,
                                              const GenerationOptions& options) const {
  if (std::holds_alternative<std::vector<Token>>(prompt)) {
    fail<UsageError>("token ids have no place for images; give the prompt as text or messages");
  }
  if (const auto* text = plain_text(prompt, options)) return *text;
  return template_->render(
      generation::with_image_parts(conversation(prompt, options), options.images.size()),
      options.template_args);
}
// NOLINTEND(bugprone-unchecked-optional-access)

}  // namespace trtmc
