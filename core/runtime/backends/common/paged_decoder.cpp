#include "common/paged_decoder.h"

#include <algorithm>

#include "trtmc/error.h"
#include "trtmc/generation/sampler.h"

namespace trtmc {

PagedDecoder::PagedDecoder(const Bundle& bundle, const Description& description,
                           std::unique_ptr<PageMemory> memory)
    : limits_(description.limits), table_(std::move(memory)) {
  const Port& logits = description.outputs[description.output("logits")];
  if (logits.rows != &Sizes::outputs || logits.row_shape.size() != 1) {
    bundle.damaged("its logits are not [outputs, vocabulary]");
  }
  vocabulary_ = static_cast<std::int32_t>(logits.row_shape[0]);

  for (const Port& port : description.inputs) {
    const auto is = [&](const char* name, std::int32_t Sizes::* rows, const Shape& row_shape = {}) {
      return port.name == name && port.integer && port.rows == rows && port.row_shape == row_shape;
    };
    inputs_.push_back(is("tokens", &Sizes::tokens)              ? &tokens_
                      : is("positions", &Sizes::tokens)         ? &positions_
                      : is("lengths", &Sizes::tokens)           ? &lengths_
                      : is("output_rows", &Sizes::outputs)      ? &output_rows_
                      : is("sequences", &Sizes::sequences, {4}) ? &sequences_
                                                                : nullptr);
    if (inputs_.back() == nullptr) bundle.damaged("its decoder has an unknown input " + port.name);
  }
}

StepResult PagedDecoder::step(const Step& step) {
  check(step);
  table_.extend(step.sequences);
  pack(step);
  return execute(step, packed_);
}

void PagedDecoder::check(const Sequence& sequence) const {
  if (sequence.start < 0 || sequence.start > length(sequence.slot)) {
    fail("a sequence starts at ", sequence.start, " and its slot holds ", length(sequence.slot),
         " tokens");
  }
  if (sequence.count < 1 || sequence.count > limits_.sequence_length - sequence.start) {
    fail("a sequence adds ", sequence.count, " tokens to ", sequence.start,
         "; expected at least 1, and at most ", limits_.sequence_length, " in all");
  }
  if (sequence.outputs < 0 || sequence.outputs > sequence.count) {
    fail("a sequence wants ", sequence.outputs, " outputs from ", sequence.count, " rows");
  }
  const std::size_t words = (vocabulary_ + 31) / 32;
  if (!sequence.allowed.empty() && sequence.allowed.size() != words) {
    fail("a mask of allowed tokens has ", sequence.allowed.size(), " words; expected ", words);
  }
  check_sampling(sequence.sampling);
}

void PagedDecoder::check(const Step& step) const {
  if (!step.embeddings.empty()) fail("this decoder takes token ids, not embeddings");
  if (!step.boundaries.empty()) fail("this decoder does not give hidden states");
  if (step.stay_on_device) fail("this decoder does not keep results on the device");

  const auto within = [](const char* what, std::int64_t count, std::int64_t least, int most) {
    if (count < least || count > most) {
      fail("a step has ", count, " ", what, "; expected ", least, " to ", most);
    }
  };
  within("sequences", std::ssize(step.sequences), 1, limits_.step_sequences);
  std::int64_t rows = 0;
  std::int64_t outputs = 0;
  std::vector<Slot> slots;
  for (const Sequence& sequence : step.sequences) {
    check(sequence);
    rows += sequence.count;
    outputs += sequence.outputs;
    slots.push_back(sequence.slot);
  }
  std::ranges::sort(slots);
  if (std::ranges::adjacent_find(slots) != slots.end()) fail("a step names one slot twice");
  within("rows", rows, 1, limits_.step_tokens);
  within("outputs", outputs, 0, limits_.step_outputs);

  const auto each_below = [&](const char* what, std::span<const std::int32_t> values, int end) {
    if (std::ssize(values) != rows)
      fail("a step has ", rows, " rows and ", values.size(), " ", what, "s");
    for (const std::int32_t value : values) {
      if (value < 0 || value >= end) fail(what, " ", value, " is outside 0 to ", end - 1);
    }
  };
  each_below("token", step.tokens, vocabulary_);
  if (!step.positions.empty()) each_below("position", step.positions, limits_.sequence_length);
}

void PagedDecoder::pack(const Step& step) {
  for (auto* values : {&positions_, &lengths_, &output_rows_, &sequences_}) values->clear();
  packed_.pages.clear();
  packed_.outputs.clear();
  tokens_.assign(step.tokens.begin(), step.tokens.end());

  Sizes sizes{.sequences = static_cast<std::int32_t>(step.sequences.size())};
  for (const Sequence& sequence : step.sequences) {
    const auto first_page = static_cast<std::int32_t>(packed_.pages.size());
    sequences_.insert(sequences_.end(), {sizes.tokens, sequence.count, sequence.start, first_page});
    const auto pages = table_.pages(sequence.slot);
    packed_.pages.insert(packed_.pages.end(), pages.begin(), pages.end());

    const std::int32_t end = sequence.start + sequence.count;
    for (std::int32_t position = sequence.start; position < end; ++position, ++sizes.tokens) {
      positions_.push_back(step.positions.empty() ? position : step.positions[sizes.tokens]);
      lengths_.push_back(std::max(end, sequence.prompt_length));
      if (position < end - sequence.outputs) continue;
      output_rows_.push_back(sizes.tokens);
      packed_.outputs.push_back({&sequence, position});
    }
    sizes.longest = std::max(sizes.longest, sequence.count);
  }
  if (output_rows_.empty()) output_rows_.push_back(0);
  sizes.outputs = static_cast<std::int32_t>(output_rows_.size());

  packed_.call.sizes = sizes;
  packed_.call.inputs.clear();
  for (const auto* input : inputs_) packed_.call.inputs.push_back(input->data());
}

}  // namespace trtmc
