#include "request.h"

#include <algorithm>
#include <random>

#include "../text/utf8.h"
#include "trtmc/error.h"
#include "trtmc/generation/sampler.h"

namespace trtmc::generation {
namespace {

// A base model rarely ends on its own.
constexpr std::int32_t kPlainTextTokens = 256;

bool contains(std::span<const Token> tokens, Token token) {
  return std::ranges::find(tokens, token) != tokens.end();
}

void check_prompt(const ModelFacts& model, std::span<const Token> ids) {
  if (ids.empty()) fail("the prompt has no tokens; give it at least one");
  if (ids.size() > static_cast<std::size_t>(model.sequence_length)) {
    fail(model.family, " takes at most ", model.sequence_length, " tokens and the prompt has ",
         ids.size(), "; shorten it");
  }
  for (const Token id : ids) {
    if (id < 0 || id >= model.vocabulary) {
      fail("the prompt has the token id ", id, "; this model takes 0 to ", model.vocabulary - 1);
    }
  }
}

Lengths lengths(const ModelFacts& model, const PromptTokens& prompt,
                const GenerationOptions& options) {
  const auto& most = options.max_new_tokens;
  const auto& least = options.min_new_tokens;
  if (most && *most < 1) fail<UsageError>("max_new_tokens is ", *most, "; expected 1 or more");
  if (least && *least < 0) fail<UsageError>("min_new_tokens is ", *least, "; expected 0 or more");
  if (most && least && *least > *most) {
    fail<UsageError>("min_new_tokens is ", *least, "; expected at most max_new_tokens, ", *most);
  }
  check_prompt(model, prompt.ids);

  const std::size_t size = prompt.ids.size();
  const auto new_least = least ? least : model.settings.min_new_tokens;
  const std::int32_t usual =
      prompt.chat ? model.sequence_length : std::max(kPlainTextTokens, new_least.value_or(0));
  // The last token is never fed back, so it needs no position.
  const std::size_t limit = static_cast<std::size_t>(model.sequence_length) + 1;
  return {.prompt = size,
          .least = new_least ? size + *new_least : model.settings.min_length,
          .most = std::min(size + most.value_or(usual), limit)};
}

std::uint64_t fresh_seed() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

Sampling sampling(const Settings& settings, const GenerationOptions& options) {
  const bool cut = options.top_k || options.top_p || options.min_p;
  Sampling result{
      .temperature = options.temperature.value_or(cut ? 1 : 0),
      .top_k = options.top_k.value_or(0),
      .top_p = options.top_p.value_or(1),
      .min_p = options.min_p.value_or(0),
      .repetition_penalty = options.repetition_penalty.value_or(settings.repetition_penalty)};
  check_sampling(result);
  if (result.temperature > 0) result.seed = options.seed ? *options.seed : fresh_seed();
  return result;
}

std::vector<std::string> stop_strings(const ModelFacts& model, const GenerationOptions& options) {
  std::vector<std::string> stops = model.settings.stop;
  for (const std::string& stop : options.stop) {
    if (stop.empty()) fail<UsageError>("a stop string is empty; give it text or leave it out");
    if (!utf8::is_valid(stop)) fail<UsageError>("a stop string is not UTF-8; convert it");
    if (!model.prompts.tokenizer()) {
      fail<UsageError>("stop strings need a tokenizer, and this bundle has none; leave them out");
    }
    stops.push_back(stop);
  }
  return stops;
}

// Special tokens give no text, so a stop string that spells one has to be matched by id.
std::vector<Token> stop_tokens(const ModelFacts& model, const GenerationOptions& options) {
  std::vector<Token> tokens;
  const auto& tokenizer = model.prompts.tokenizer();
  if (!tokenizer) return tokens;
  for (const std::string& stop : stop_strings(model, options)) {
    const auto id = tokenizer->token_id(stop);
    if (id && tokenizer->decode({&*id, 1}).empty() &&
        !tokenizer->decode({&*id, 1}, false).empty()) {
      tokens.push_back(*id);
    }
  }
  return tokens;
}

}  // namespace

Request::Request(const ModelFacts& model, PromptTokens prompt, const GenerationOptions& options)
    : model_(&model),
      lengths_(lengths(model, prompt, options)),
      sampling_(sampling(model.settings, options)),
      tokens_(std::move(prompt.ids)),
      mask_(model.settings, model.vocabulary, lengths_),
      stop_tokens_(stop_tokens(model, options)),
      text_(stop_strings(model, options)) {
  if (const auto& tokenizer = model.prompts.tokenizer()) {
    // A reply stands alone, while plain text goes on from its prompt, first space and all.
    stream_ = tokenizer->stream(prompt.chat ? std::span<const Token>() : tokens());
  }
}

Sequence Request::sequence(std::int32_t start, std::int32_t count) {
  Sequence result{.start = start,
                  .count = count,
                  .outputs = 0,
                  .prompt_length = static_cast<std::int32_t>(lengths_.prompt)};
  if (start + count < static_cast<std::int32_t>(tokens_.size())) return result;
  result.outputs = 1;
  result.sampling = sampling_;
  if (sampling_.repetition_penalty != 1) result.history = tokens_;
  result.allowed = mask_.after(tokens_);
  return result;
}

void Request::accept(Token token, Clock::duration elapsed) {
  if (tokens_.size() == lengths_.prompt) first_token_ = elapsed;
  last_token_ = elapsed;
  tokens_.push_back(token);
  const Settings& settings = model_->settings;
  const bool full = tokens_.size() == lengths_.most;
  const bool forced = full && settings.forced_last_token;  // the model did not choose to end
  if (stream_ && text_.push(stream_->push(token))) {
    finish_reason_ = FinishReason::kStop;
  } else if (contains(settings.end_tokens, token) && !forced) {
    finish(FinishReason::kEnd);
  } else if (contains(stop_tokens_, token)) {
    finish(FinishReason::kStop);
  } else if (full) {
    finish(FinishReason::kLength);
  }
}

void Request::finish(FinishReason reason) {
  finish_reason_ = stream_ && text_.push(stream_->finish()) ? FinishReason::kStop : reason;
  text_.finish();
}

void Request::report(GenerationResult& result) const {
  using Milliseconds = std::chrono::duration<double, std::milli>;
  const auto catch_up = [](auto& copy, const auto& source) {
    copy.insert(copy.end(), source.begin() + std::ssize(copy), source.end());
  };
  catch_up(result.prompt_token_ids, tokens().first(lengths_.prompt));
  catch_up(result.token_ids, tokens().subspan(lengths_.prompt));
  catch_up(result.text, text_.settled());
  result.finish_reason = finish_reason_;
  result.prefill_ms = Milliseconds(first_token_).count();
  result.decode_ms = Milliseconds(last_token_ - first_token_).count();
}

}  // namespace trtmc::generation
