// A decoder that checks every call against the contract, and whose next token is a hash of all that
// its slot was given.

#pragma once

#include <algorithm>
#include <iostream>
#include <map>
#include <memory>

#include "trtmc/engine.h"

namespace fake {

using namespace trtmc;

constexpr Token kVocabulary = 259;
constexpr Token kOverflows = 258;  // a sequence that starts with it has NaN logits
constexpr std::int32_t kLength = 300;
constexpr std::int32_t kPage = 64;
constexpr std::int32_t kHidden = 2;
constexpr Limits kSourceLimits{.sequence_length = 100, .step_tokens = 150, .step_sequences = 3};

struct Coverage {
  int finished = 0;
  int cancelled = 0;
  int recomputed = 0;
  int invalid_logits = 0;
  int forks = 0;
  int sources_together = 0;
  int embedded = 0;
};

inline void require(bool condition, const char* rule) {
  if (condition) return;
  std::cerr << "broken: " << rule << '\n';
  std::abort();
}

inline std::uint32_t hashed(std::uint32_t hash, std::span<const Token> tokens) {
  for (const Token token : tokens) hash = mix(hash + token);
  return hash;
}

inline Token best_token(std::uint32_t hash) { return static_cast<Token>(hash % kVocabulary); }

class FakeDecoder final : public Decoder {
 public:
  // Without paging there are `step_sequences` slots, and `pages` is not used.
  FakeDecoder(Limits limits, Capabilities capabilities, std::int64_t pages, Coverage& coverage)
      : limits_(limits), capabilities_(capabilities), pages_(pages), coverage_(&coverage) {}
  ~FakeDecoder() override { require(slots_.empty(), "every slot is released"); }

  const Limits& limits() const override { return limits_; }
  const Limits& context_limits() const override { return kSourceLimits; }
  const Capabilities& capabilities() const override { return capabilities_; }
  std::int32_t vocabulary() const override { return kVocabulary; }
  std::int64_t free_tokens() const override {
    if (!capabilities_.paging) return std::ssize(slots_) < limits_.step_sequences ? kLength : 0;
    return (pages_ - (pool_.use_count() - 1)) * kPage;
  }
  Slot acquire() override {
    require(free_tokens() > 0, "a slot is taken only when there is room");
    slots_[next_slot_];
    return next_slot_++;
  }
  Slot fork(Slot slot) override {
    require(capabilities_.paging || free_tokens() > 0, "a fork has a slot");
    ++coverage_->forks;
    slots_[next_slot_] = slots_.at(slot);
    return next_slot_++;
  }
  void release(Slot slot) noexcept override { require(slots_.erase(slot) == 1, "one release"); }
  std::int32_t length(Slot slot) const override { return slots_.at(slot).length; }

  void set_contexts(std::span<const Slot> slots, std::span<const NamedInput> inputs) override {
    const auto input = [&](const char* name) {
      return std::get<0>(std::ranges::find(inputs, name, &NamedInput::name)->values);
    };
    require(std::ssize(slots) <= kSourceLimits.step_sequences, "the encoder's step_sequences");
    require(std::ssize(input("tokens")) <= kSourceLimits.step_tokens, "the encoder's step_tokens");
    coverage_->sources_together += slots.size() > 1 ? 1 : 0;
    auto table = input("sequences");
    for (const Slot slot : slots) {
      State& state = slots_.at(slot);
      require(state.length == 0 && state.source.empty(), "a context is written once, and first");
      state.hash = hashed(state.hash, input("tokens").subspan(table[0], table[1]));
      while (std::ssize(state.source) * kPage < table[1]) state.source.push_back(new_page());
      table = table.subspan(2);
    }
    require(!capabilities_.paging || free_tokens() >= 0, "the cache holds the contexts");
  }

  StepResult step(const Step& step) override {
    require(!step.sequences.empty(), "a step has a sequence");
    require(std::ssize(step.sequences) <= limits_.step_sequences, "step_sequences");
    require(std::ssize(step.tokens) <= limits_.step_tokens, "step_tokens");
    const bool embedded = std::ranges::count(step.tokens, -1) > 0;
    require(step.embeddings.size() == (embedded ? step.tokens.size() * kHidden : 0), "embeddings");
    coverage_->embedded += embedded ? 1 : 0;
    StepResult result;
    std::size_t row = 0;
    for (const Sequence& sequence : step.sequences) {
      State& state = slots_.at(sequence.slot);
      check(sequence, state);
      require(capabilities_.mixed_steps || sequence.count == step.sequences[0].count, "no mixing");
      for (std::int32_t i = 0; i < sequence.count; ++i, ++row) {
        const Token token = step.tokens[row];
        append(state, token >= 0 ? token : static_cast<Token>(step.embeddings[row * kHidden]));
        if (i < sequence.count - sequence.outputs) continue;
        result.tokens.push_back(state.overflows ? -1 : best_token(state.hash));
        if (step.logits) add_logits(state.hash, result.logits.values);
      }
    }
    require(row == step.tokens.size(), "every row has a sequence");
    require(std::ssize(result.tokens) <= limits_.step_outputs, "step_outputs");
    require(free_tokens() >= 0, "the cache holds the step");
    return result;
  }

 private:
  using Page = std::shared_ptr<std::shared_ptr<int>>;  // each holds the pool, which counts them

  struct State {
    std::uint32_t hash = 1;
    std::int32_t length = 0;
    bool overflows = false;
    std::vector<Page> source;
    std::vector<Page> pages;
  };

  Page new_page() const { return std::make_shared<std::shared_ptr<int>>(pool_); }

  void check(const Sequence& sequence, const State& state) const {
    require(sequence.count > 0 && sequence.start == state.length, "rows follow on");
    require(sequence.start + sequence.count <= kLength, "sequence_length");
    require(sequence.allowed.empty() && sequence.history.empty(), "no needless mask or history");
    require(state.source.empty() != capabilities_.context, "a slot has its context");
    if (sequence.count > 1 && sequence.start + sequence.count > sequence.prompt_length) {
      ++coverage_->recomputed;
    }
  }

  void append(State& state, Token token) const {
    if (state.length % kPage == 0) state.pages.push_back(new_page());
    if (state.pages.back().use_count() > 1) state.pages.back() = new_page();
    if (state.length++ == 0) state.overflows = token == kOverflows;
    state.hash = hashed(state.hash, {&token, 1});
  }

  static void add_logits(std::uint32_t hash, std::vector<float>& logits) {
    logits.resize(logits.size() + kVocabulary);
    const auto row = std::span(logits).last(kVocabulary);
    for (Token rival = 1; rival <= 3; ++rival) {
      row[best_token(mix(hash + rival))] = 8 * uniform_noise(hash, rival);
    }
    row[best_token(hash)] = 8;
  }

  Limits limits_;
  Capabilities capabilities_;
  std::int64_t pages_;
  Coverage* coverage_;
  std::shared_ptr<int> pool_ = std::make_shared<int>();
  std::map<Slot, State> slots_;
  Slot next_slot_ = 0;
};

}  // namespace fake
