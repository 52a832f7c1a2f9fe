// Runs seeded, interleaved generations over decoders with random limits and capabilities, and
// prints what was covered. Takes a bundle whose one end token is 0.

#include <algorithm>
#include <iostream>
#include <map>
#include <random>

#include "trtmc/error.h"
#include "trtmc/generation/generator.h"

namespace {

using namespace trtmc;

constexpr Token kVocabulary = 259;
constexpr Token kOverflows = 258;  // a sequence that starts with it has NaN logits
constexpr std::int32_t kLength = 300;
constexpr std::int64_t kPage = 64;

struct Coverage {
  int finished = 0;
  int cancelled = 0;
  int recomputed = 0;
  int invalid_logits = 0;
};

void require(bool condition, const char* rule) {
  if (condition) return;
  std::cerr << "broken: " << rule << '\n';
  std::abort();
}

Token next_token(std::span<const Token> tokens) {
  if (tokens[0] == kOverflows) return -1;
  std::uint32_t hash = 1;
  for (const Token token : tokens) hash = mix(hash + token);
  return static_cast<Token>(hash % kVocabulary);
}

class FakeDecoder final : public Decoder {
 public:
  // `capacity` counts pages with paging, and slots without.
  FakeDecoder(Limits limits, Capabilities capabilities, std::int64_t capacity, Coverage& coverage)
      : limits_(limits), capabilities_(capabilities), capacity_(capacity), coverage_(&coverage) {}
  ~FakeDecoder() override { require(slots_.empty(), "every slot is released"); }

  const Limits& limits() const override { return limits_; }
  const Capabilities& capabilities() const override { return capabilities_; }
  std::int32_t vocabulary() const override { return kVocabulary; }
  std::int64_t free_tokens() const override {
    if (!capabilities_.paging) return std::ssize(slots_) < capacity_ ? kLength : 0;
    std::int64_t pages = capacity_;
    for (const auto& [slot, tokens] : slots_) pages -= (std::ssize(tokens) + kPage - 1) / kPage;
    return pages * kPage;
  }
  Slot acquire() override {
    require(free_tokens() > 0, "a slot is taken only when there is room");
    slots_[next_slot_];
    return next_slot_++;
  }
  void release(Slot slot) noexcept override { require(slots_.erase(slot) == 1, "one release"); }
  std::int32_t length(Slot slot) const override { return std::ssize(slots_.at(slot)); }

  StepResult step(const Step& step) override {
    require(!step.sequences.empty(), "a step has a sequence");
    require(std::ssize(step.sequences) <= limits_.step_sequences, "step_sequences");
    require(std::ssize(step.tokens) <= limits_.step_tokens, "step_tokens");
    StepResult result;
    auto rows = step.tokens;
    for (const Sequence& sequence : step.sequences) {
      require(sequence.count > 0 && sequence.start == length(sequence.slot), "rows follow on");
      require(sequence.start + sequence.count <= kLength, "sequence_length");
      require(capabilities_.mixed_steps || sequence.count == step.sequences[0].count, "no mixing");
      require(sequence.allowed.empty() && sequence.history.empty(), "no needless mask or history");
      if (sequence.count > 1 && sequence.start + sequence.count > sequence.prompt_length) {
        ++coverage_->recomputed;
      }
      std::vector<Token>& tokens = slots_.at(sequence.slot);
      for (std::int32_t i = 0; i < sequence.count; ++i) {
        tokens.push_back(rows[i]);
        if (i < sequence.count - sequence.outputs) continue;
        result.tokens.push_back(next_token(tokens));
        if (!step.logits) continue;
        result.logits.values.insert(result.logits.values.end(), kVocabulary, result.tokens.back());
      }
      rows = rows.subspan(sequence.count);
    }
    require(rows.empty(), "every row has a sequence");
    require(std::ssize(result.tokens) <= limits_.step_outputs, "step_outputs");
    require(free_tokens() >= 0, "the cache holds the step");
    return result;
  }

 private:
  Limits limits_;
  Capabilities capabilities_;
  std::int64_t capacity_;
  Coverage* coverage_;
  std::map<Slot, std::vector<Token>> slots_;
  Slot next_slot_ = 0;
};

std::vector<Token> expected_tokens(const GenerationRequest& request) {
  std::vector<Token> tokens = std::get<std::vector<Token>>(request.prompt);
  const auto prompt = std::ssize(tokens);
  do {
    tokens.push_back(next_token(tokens));
  } while (tokens.back() != 0 && std::ssize(tokens) <= kLength &&
           std::ssize(tokens) - prompt < *request.options.max_new_tokens);
  return {tokens.begin() + prompt, tokens.end()};
}

struct Caller {
  std::vector<GenerationRequest> requests;
  std::unique_ptr<Generation> generation;
  bool overflows = false;
};

// Says whether the caller is still running.
bool advance(Caller& caller, Coverage& coverage) {
  try {
    if (caller.generation->advance()) return true;
  } catch (const Error& error) {
    require(caller.overflows && std::string(error.what()).find("NaN") != std::string::npos,
            error.what());
    ++coverage.invalid_logits;
    return false;
  }
  require(!caller.overflows, "NaN logits are an error");
  for (std::size_t i = 0; i < caller.requests.size(); ++i, ++coverage.finished) {
    const GenerationResult& result = caller.generation->result(i);
    require(result.token_ids == expected_tokens(caller.requests[i]), "the tokens are right");
    const auto reason = result.token_ids.back() == 0 ? FinishReason::kEnd : FinishReason::kLength;
    require(result.finish_reason == reason, "the finish reason is right");
  }
  return false;
}

void check_logits(TextGeneration& model, std::span<const Token> tokens) {
  const Array<float> logits = model.logits(tokens);
  require(logits.values.size() == tokens.size() * kVocabulary, "logits has a row for each token");
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    require(logits.values[i * kVocabulary] == next_token(tokens.first(i + 1)), "rows are in order");
  }
}

void run_scenario(const Bundle& bundle, unsigned seed, Coverage& coverage) {
  std::mt19937 random(seed);
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(random() % (high - low + 1));
  };
  const auto prompt = [&] {
    std::vector<Token> tokens(between(0, 5) == 0 ? between(200, kLength) : between(1, 20));
    for (Token& token : tokens) token = between(1, kOverflows - 1);
    return tokens;
  };
  const Limits limits{kLength, between(1, 64), between(1, 6), between(1, 8)};
  const Capabilities capabilities{
      .paging = seed % 2 == 0, .mixed_steps = seed % 4 < 2, .page_tokens = kPage};
  const int capacity = capabilities.paging ? between(5, 14) : between(1, 5);
  const auto task = text_generator_over(
      bundle, std::make_unique<FakeDecoder>(limits, capabilities, capacity, coverage));
  auto& model = dynamic_cast<TextGeneration&>(*task);

  std::vector<Caller> callers(4);
  for (Caller& caller : callers) {
    for (int count = between(0, 8); count > 0; --count) {
      caller.requests.push_back({prompt(), {.max_new_tokens = between(1, kLength)}});
    }
    caller.overflows = between(0, 9) == 0;
    if (caller.overflows) caller.requests.push_back({std::vector{kOverflows}, {}});
    caller.generation = model.start(caller.requests);
  }
  for (int turn = 0; !callers.empty(); ++turn) {
    require(turn < 1'000'000, "every generation ends");
    if (turn == 50) check_logits(model, prompt());
    const auto caller = callers.begin() + between(0, static_cast<int>(callers.size()) - 1);
    const bool cancel = between(0, 3000) == 0;
    coverage.cancelled += cancel ? 1 : 0;
    if (cancel || !advance(*caller, coverage)) callers.erase(caller);
  }
}

}  // namespace

int main(int count, char** arguments) {
  require(count == 2, "usage: scheduler_driver BUNDLE");
  const Bundle bundle(arguments[1]);
  Coverage coverage;
  for (unsigned seed = 0; seed < 64; ++seed) run_scenario(bundle, seed, coverage);
  std::cout << R"({"finished": )" << coverage.finished << R"(, "cancelled": )" << coverage.cancelled
            << R"(, "recomputed": )" << coverage.recomputed << R"(, "invalid_logits": )"
            << coverage.invalid_logits << "}\n";
}
