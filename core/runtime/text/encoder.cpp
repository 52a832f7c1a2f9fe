#include "trtmc/text/encoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "trtmc/error.h"
#include "trtmc/interrupt.h"
#include "trtmc/text/tokenizer.h"

namespace trtmc {
namespace {

// What is done to text before the model sees it.
struct Preparation {
  std::string prompt;
  std::size_t max_length = 0;  // 0 cuts nothing
};

// The bundle's `encoder` section.
struct Settings {
  std::int32_t vocabulary = 0;
  std::int32_t token_types = 0;  // 0 if the model is given none
  std::optional<Preparation> embedding;
};

Settings read_settings(const Bundle& bundle) {
  try {
    const auto json = nlohmann::json::parse(bundle.text("encoder"));
    Settings settings{json.at("vocabulary").get<std::int32_t>(),
                      json.at("token_types").get<std::int32_t>()};
    if (const auto& embedding = json.at("embedding"); !embedding.is_null()) {
      settings.embedding = {embedding.at("prompt").get<std::string>(),
                            embedding.at("max_length").get<std::size_t>()};
    }
    return settings;
  } catch (const nlohmann::json::exception&) {
    bundle.damaged("its encoder section is not the expected JSON");
  }
}

struct Tokens {
  std::vector<Token> ids;
  std::vector<std::int32_t> types;
  bool truncated = false;
};

class TextEncoder final : public TextEncoding, public TextEmbedding {
 public:
  TextEncoder(const Bundle& bundle, const LoadOptions& options)
      : bundle_(bundle),
        settings_(read_settings(bundle)),
        engine_(open_engine(bundle, "encoder", options)) {
    if (bundle.has(Tokenizer::kSection)) tokenizer_.emplace(bundle);
    const Limits& limits = engine_->limits();
    const std::int32_t longest = std::min(limits.sequence_length, limits.step_tokens);
    if (longest < 1 || limits.step_sequences < 1) bundle.damaged("its encoder has a limit of zero");
    longest_ = longest;
    if (auto& embedding = settings_.embedding) {
      embedding->max_length = std::min(embedding->max_length, longest_);
    }
  }

  Embeddings embed(std::span<const TextInput> inputs) override {
    if (!settings_.embedding) {
      fail(bundle_.path().string(), " is not built for embedding; use a model that has that task");
    }
    const std::vector<Tokens> texts = tokenize(inputs, *settings_.embedding);
    Embeddings result{.vectors = {{std::ssize(texts), 0}, {}}};
    for (std::size_t i = 0; i < texts.size(); ++i) {
      if (texts[i].truncated) result.truncated.push_back(i);
    }
    std::vector<float>& values = result.vectors.values;
    for (std::span rest(texts); !rest.empty();) {
      const auto group = take_group(rest);
      const Array<float> vectors = run(group, "embeddings", group.size());
      result.vectors.shape[1] = vectors.shape[1];
      values.reserve(texts.size() * vectors.shape[1]);
      values.insert(values.end(), vectors.values.begin(), vectors.values.end());
    }
    return result;
  }

  std::vector<EncodedText> encode(std::span<const TextInput> inputs) override {
    const std::vector<Tokens> texts = tokenize(inputs, {});
    std::vector<EncodedText> results;
    results.reserve(texts.size());
    for (std::span rest(texts); !rest.empty();) {
      const auto group = take_group(rest);
      std::size_t rows = 0;
      for (const Tokens& text : group) rows += text.ids.size();
      Array<float> states = run(group, "hidden_states", rows);
      if (group.size() == 1) {
        results.push_back({group[0].ids, std::move(states)});
        continue;
      }
      const std::int64_t width = states.shape[1];
      auto begin = states.values.begin();
      for (const Tokens& text : group) {
        const auto end = begin + (std::ssize(text.ids) * width);
        results.push_back({text.ids, {{std::ssize(text.ids), width}, {begin, end}}});
        begin = end;
      }
    }
    return results;
  }

 private:
  Tokens tokenize(const TextInput& input, const Preparation& preparation) const {
    if (const auto* ids = std::get_if<std::vector<Token>>(&input)) {
      return {*ids, std::vector<std::int32_t>(ids->size())};
    }
    if (!tokenizer_) fail(bundle_.path().string(), " has no tokenizer; give token ids");
    const EncodeOptions options{.max_length = preparation.max_length};
    const auto* pair = std::get_if<TextPair>(&input);
    Encoding encoding =
        pair != nullptr
            ? tokenizer_->encode_pair(preparation.prompt + pair->first, pair->second, options)
            : tokenizer_->encode(preparation.prompt + std::get<std::string>(input), options);
    if (settings_.token_types == 0) std::ranges::fill(encoding.type_ids, 0);
    encoding.type_ids.resize(encoding.ids.size());
    return {std::move(encoding.ids), std::move(encoding.type_ids), encoding.truncated};
  }

  void check(const Tokens& text) const {
    if (text.ids.empty()) fail("the input has no tokens; give it at least one");
    if (text.ids.size() > longest_) {
      fail(bundle_.family(), " takes at most ", longest_, " tokens and the input has ",
           text.ids.size(), "; shorten it");
    }
    for (const Token id : text.ids) {
      if (id < 0 || id >= settings_.vocabulary) {
        fail("the input has the token id ", id, "; this model takes 0 to ",
             settings_.vocabulary - 1);
      }
    }
    const std::int32_t last = std::max(settings_.token_types, 1) - 1;
    for (const std::int32_t type : text.types) {
      if (type < 0 || type > last) {
        fail("the input has the token type ", type, " and this model has none above ", last,
             "; give one text, not a pair");
      }
    }
  }

  std::vector<Tokens> tokenize(std::span<const TextInput> inputs,
                               const Preparation& preparation) const {
    std::vector<Tokens> texts(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      check_interrupt();
      try {
        texts[i] = tokenize(inputs[i], preparation);
        check(texts[i]);
      } catch (const Error& error) {
        if (inputs.size() == 1) throw;
        fail("the input at index ", i, ": ", error.what());
      }
    }
    return texts;
  }

  // Removes from the front of `texts` as many as one call holds.
  std::span<const Tokens> take_group(std::span<const Tokens>& texts) const {
    const Limits& limits = engine_->limits();
    const std::size_t most = std::min<std::size_t>(texts.size(), limits.step_sequences);
    std::size_t count = 0;
    for (std::int64_t rows = 0; count < most; ++count) {
      rows += std::ssize(texts[count].ids);
      if (rows > limits.step_tokens) break;
    }
    return std::exchange(texts, texts.subspan(count)).first(count);
  }

  // Gives `output`, a matrix of `height` rows.
  Array<float> run(std::span<const Tokens> group, const std::string& output, std::size_t height) {
    check_interrupt();
    std::vector<std::int32_t> tokens;
    std::vector<std::int32_t> positions;
    std::vector<std::int32_t> types;
    std::vector<std::int32_t> sequences;
    for (const Tokens& text : group) {
      const auto count = static_cast<std::int32_t>(text.ids.size());
      sequences.insert(sequences.end(), {static_cast<std::int32_t>(tokens.size()), count});
      tokens.insert(tokens.end(), text.ids.begin(), text.ids.end());
      types.insert(types.end(), text.types.begin(), text.types.end());
      for (std::int32_t position = 0; position < count; ++position) positions.push_back(position);
    }
    const Shape rows{std::ssize(tokens)};
    const std::array<NamedInput, 4> inputs{{{"tokens", rows, tokens},
                                            {"positions", rows, positions},
                                            {"token_types", rows, types},
                                            {"sequences", {std::ssize(group), 2}, sequences}}};
    std::unique_lock lock(mutex_);
    Array<float> result = std::move(engine_->run(inputs, {&output, 1}).at(0));
    lock.unlock();

    if (result.shape.size() != 2 || result.shape[0] != static_cast<std::int64_t>(height)) {
      bundle_.damaged("its encoder gives " + output + " of the wrong shape");
    }
    // A norm spreads an overflow over its whole row, so one value of each row is enough to see it.
    for (std::size_t i = 0; i < result.values.size(); i += result.shape[1]) {
      if (!std::isfinite(result.values[i])) {
        fail("the model gave values that are NaN or infinite; if it is built at fp16, build it ",
             "with --precision bf16 or fp32, and otherwise check its weights");
      }
    }
    return result;
  }

  Bundle bundle_;
  Settings settings_;
  std::unique_ptr<Engine> engine_;
  std::optional<Tokenizer> tokenizer_;
  std::size_t longest_ = 0;
  std::mutex mutex_;  // one engine call at a time
};

}  // namespace

std::unique_ptr<Task> make_text_encoder(const Bundle& bundle, const LoadOptions& options) {
  return std::make_unique<TextEncoder>(bundle, options);
}

}  // namespace trtmc
