#include "runner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "trtmc/packing.h"

namespace trtmc::encoder {
namespace {

std::size_t longest_sequence(const Bundle& bundle, const Limits& limits) {
  const std::int32_t longest = std::min(limits.sequence_length, limits.step_tokens);
  if (longest < 1 || limits.step_sequences < 1) bundle.damaged("its encoder has a limit of zero");
  return longest;
}

void append_positions(std::vector<std::int32_t>& to, std::span<const Token> ids, Token padding) {
  std::int32_t last = padding;
  for (const Token id : ids) to.push_back(id == padding ? padding : ++last);
}

}  // namespace

void softmax(std::span<float> values) {
  const float top = std::ranges::max(values);
  float total = 0;
  for (float& value : values) total += value = std::exp(value - top);
  for (float& value : values) value /= total;
}

void check_finite(std::span<const float> values, std::size_t stride) {
  for (std::size_t i = 0; i < values.size(); i += stride) {
    if (!std::isfinite(values[i])) {
      fail("the model gave values that are NaN or infinite; if it is built at fp16, build it ",
           "with --precision bf16 or fp32, and otherwise check its weights");
    }
  }
}

Runner::Runner(const Bundle& bundle, const LoadOptions& options, std::vector<TokenInput> inputs)
    : bundle_(bundle),
      engine_(open_engine(bundle, "encoder", options)),
      longest_(longest_sequence(bundle, engine_->limits())),
      settings_(read_settings(bundle, longest_)),
      inputs_(std::move(inputs)) {
  if (bundle.has(Tokenizer::kSection)) tokenizer_.emplace(bundle);
}

const Tokenizer& Runner::tokenizer() const {
  if (!tokenizer_) fail(bundle_.path().string(), " has no tokenizer; give token ids");
  return *tokenizer_;
}

Tokens Runner::tokenize(const TextInput& input, const Preparation& preparation) const {
  if (const auto* ids = std::get_if<std::vector<Token>>(&input)) return checked(*ids, {});
  const EncodeOptions options{.max_length = preparation.max_length};
  const auto* pair = std::get_if<TextPair>(&input);
  Encoding encoding =
      pair != nullptr
          ? tokenizer().encode_pair(preparation.prompt + pair->first, pair->second, options)
          : tokenizer().encode(preparation.prompt + std::get<std::string>(input), options);
  Tokens text = checked(std::move(encoding.ids), std::move(encoding.type_ids));
  text.truncated = encoding.truncated;
  return text;
}

Tokens Runner::checked(std::vector<Token> ids, std::vector<std::int32_t> types) const {
  if (ids.empty()) fail("the input has no tokens; give it at least one");
  if (ids.size() > longest_) {
    fail(bundle_.family(), " takes at most ", longest_, " tokens and the input has ", ids.size(),
         "; shorten it");
  }
  for (const Token id : ids) {
    if (id < 0 || id >= settings_.vocabulary) {
      fail("the input has the token id ", id, "; this model takes 0 to ", settings_.vocabulary - 1);
    }
  }
  if (settings_.token_types == 0) types.clear();
  types.resize(ids.size());
  const std::int32_t last = std::max(settings_.token_types, 1) - 1;
  for (const std::int32_t type : types) {
    if (type < 0 || type > last) {
      fail("the input has the token type ", type, " and this model has none above ", last,
           "; give one text, not a pair");
    }
  }
  Tokens text{std::move(ids)};
  text.inputs.push_back(std::move(types));
  for (const TokenInput& input : inputs_) text.inputs.push_back(input.values(text.ids));
  return text;
}

void Runner::run(std::span<const Tokens> texts, const Output& output,
                 const std::function<void(std::size_t, Array<float>)>& receive) {
  // Sequences of like length share a call, for the backends that pad.
  std::vector<std::size_t> order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](auto i) { return texts[i].ids.size(); });
  for (std::span<const std::size_t> rest(order); !rest.empty();) {
    check_interrupt();
    const auto before = rest;
    Array<float> result = call(texts, rest, output);
    const auto group = before.first(before.size() - rest.size());
    if (group.size() == 1) {
      receive(group[0], std::move(result));
      continue;
    }
    const std::int64_t width = result.shape[1];
    auto begin = result.values.begin();
    for (const std::size_t i : group) {
      const std::int64_t rows = output.per_token ? std::ssize(texts[i].ids) : 1;
      receive(i, {{rows, width}, {begin, begin + (rows * width)}});
      begin += rows * width;
    }
  }
}

// Runs as many from the front of `order` as one call holds, and removes them from it.
Array<float> Runner::call(std::span<const Tokens> texts, std::span<const std::size_t>& order,
                          const Output& output) {
  Packing packing;
  std::vector<Token> ids;
  std::vector<std::int32_t> positions;
  std::vector<std::vector<std::int32_t>> columns(1 + inputs_.size());
  for (; !order.empty(); order = order.subspan(1)) {
    const Tokens& text = texts[order[0]];
    if (!packing.fits(std::ssize(text.ids), engine_->limits())) break;
    packing.add(static_cast<std::int32_t>(text.ids.size()));
    ids.insert(ids.end(), text.ids.begin(), text.ids.end());
    for (std::size_t i = 0; i < columns.size(); ++i) {
      columns[i].insert(columns[i].end(), text.inputs[i].begin(), text.inputs[i].end());
    }
    if (const auto& padding = settings_.position_padding) {
      append_positions(positions, text.ids, *padding);
    }
  }
  const Shape rows{packing.tokens()};
  std::vector<NamedInput> inputs = packing.inputs();
  if (settings_.position_padding) {
    std::ranges::find(inputs, "positions", &NamedInput::name)->values = positions;
  }
  inputs.push_back({"tokens", rows, ids});
  for (std::size_t i = 0; i < columns.size(); ++i) {
    inputs.push_back({i == 0 ? "token_types" : inputs_[i - 1].name, rows, columns[i]});
  }

  std::unique_lock lock(mutex_);
  Array<float> result = std::move(engine_->run(inputs, {&output.name, 1}).at(0));
  lock.unlock();

  if (result.shape.size() != 2 ||
      result.shape[0] != (output.per_token ? packing.tokens() : packing.sequences()) ||
      (output.width != 0 && std::cmp_not_equal(result.shape[1], output.width))) {
    bundle_.damaged("its encoder gives " + output.name + " of the wrong shape");
  }
  return result;
}

}  // namespace trtmc::encoder
