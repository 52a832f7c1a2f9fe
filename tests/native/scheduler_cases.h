// Which steps the scheduler makes, case by case.

#pragma once

#include "fake_decoder.h"
#include "trtmc/generation/prepared.h"

namespace fake {

class Cases {
 public:
  explicit Cases(const Bundle& bundle) : bundle_(&bundle) {}

  void run() {
    steps_are_queued_ahead();
    callers_share_steps();
    a_caller_waits_for_no_place();
    places_are_filled_together();
    prefixes_are_reused(kPaged);
    prefixes_are_reused(kLinear);
    a_batch_shares_a_prefix_and_repeats_its_steps();
    finished_sequences_are_bounded();
    a_failed_device_fails_only_the_calls_in_its_step();
  }

 private:
  using Steps = decltype(Log::steps);
  using Requests = std::vector<PreparedRequest>;

  static constexpr Capabilities kLinear{.fork = true, .rollback = true, .mixed_steps = true};
  static constexpr Capabilities kPaged{.paging = true,
                                       .fork = true,
                                       .rollback = true,
                                       .mixed_steps = true,
                                       .device_results = true,
                                       .page_tokens = kPage};

  void open(const Capabilities& capabilities, std::int32_t places,
            const LoadOptions& options = {}) {
    model_.reset();
    log_ = {};
    const Limits limits{kLength, 256, places, places};
    model_ = generation_over(
        *bundle_, std::make_unique<FakeDecoder>(limits, capabilities, 2000, coverage_, log_),
        options);
  }

  // Exactly `count` new tokens, after `length` of `first` and then those of `more`.
  static PreparedRequest request(int length, int count, Token first = 1,
                                 std::vector<Token> more = {}) {
    more.insert(more.begin(), length, first);
    return {.prompt = std::move(more),
            .options = {.max_new_tokens = count, .min_new_tokens = count}};
  }

  std::vector<GenerationResult> generate(const Requests& requests) {
    log_.steps.clear();
    const auto generation = model_->start(requests);
    while (generation->advance()) {
    }
    std::vector<GenerationResult> results;
    results.reserve(requests.size());
    for (std::size_t i = 0; i < requests.size(); ++i) results.push_back(generation->result(i));
    return results;
  }

  std::int32_t reused(const PreparedRequest& request) {
    return generate({request})[0].cached_tokens;
  }

  void steps_are_queued_ahead() {
    open(kPaged, 4);
    auto generation = model_->start({request(5, 3)});
    for (std::size_t count = 1; count <= 3; ++count) {
      require(generation->advance() == (count < 3), "it ends with its last token");
      require(generation->result(0).token_ids.size() == count, "no token is kept back");
      require(log_.steps.size() == std::min<std::size_t>(count + 1, 3), "one step is ahead");
    }
    require(log_.steps == Steps{{{0, 5}}, {{5, 1, true}}, {{6, 1, true}}}, "steps are chained");

    PreparedRequest penalised = request(5, 2);
    penalised.options.repetition_penalty = 2;
    generate({penalised, request(2, 3)});
    require(log_.steps == Steps{{{0, 5}, {0, 2}}, {{5, 1}, {2, 1}}, {{3, 1}}},
            "a penalty waits for its token");
    require(log_.most_masks == 1, "requests share a mask");
  }

  void callers_share_steps() {
    for (const bool sharing : {true, false}) {
      open(kLinear, 4, {.step_sharing = sharing});
      const auto paused = model_->start({request(5, 9)});
      paused->advance();
      generate({request(kLength - 1, 1)});
      const Steps shared{{{5, 1}, {0, 255}}, {{6, 1}, {255, 44}}};
      require(log_.steps == (sharing ? shared : Steps{{{0, 256}}, {{256, 43}}}),
              "a prompt fills what decoding leaves");
      require(paused->result(0).token_ids.size() == 1, "a result changes only in `advance`");
      paused->advance();
      require(paused->result(0).token_ids.size() == (sharing ? 3 : 2), "no token is lost");
    }
  }

  void a_caller_waits_for_no_place() {
    open(kPaged, 2);
    const auto paused = model_->start(Requests(9, request(5, 200)));
    paused->advance();
    generate({request(3, 4)});
    require(log_.steps.size() <= 9, "jobs beyond a step's take turns");
  }

  void places_are_filled_together() {
    open(kPaged, 128);
    Requests requests;
    requests.reserve(160);
    for (int i = 0; i < 160; ++i) requests.push_back(request(2, i < 128 ? 10 + i : 100));
    generate(requests);
    for (const auto& step : log_.steps) {
      require(std::ranges::count(step, 0, &Log::Rows::start) % 4 == 0, "prompts come in fours");
    }
  }

  void prefixes_are_reused(Capabilities capabilities) {
    open(capabilities, capabilities.paging ? 4 : 1);
    const PreparedRequest first = request(40, 10);
    const GenerationResult answer = generate({first})[0];
    require(answer.cached_tokens == 0 && reused(first) == 0, "a repeat reuses what it did");
    const PreparedRequest second = request(40, 5, 1, answer.token_ids);
    require(reused(second) == 49 && log_.steps[0] == Steps{{{49, 1}}}[0], "a chat goes on");
    require(reused(request(30, 5, 1, {2, 2})) == 30, "a slot rolls back");
    require(reused(request(15, 5, 1, {2, 2})) == 0, "a short prefix is read again");
    require(reused(first) == 0, "a repeat still reuses what it did");

    open(capabilities, 4, {.prefix_reuse = false});
    require(reused(first) == 0 && reused(second) == 0 && log_.slots == 0, "reuse can be off");
    capabilities.reads_length = true;
    open(capabilities, 4);
    require(reused(first) == 0 && reused(second) == 0, "state may depend on the prompt's length");
  }

  void a_batch_shares_a_prefix_and_repeats_its_steps() {
    for (const Capabilities& capabilities : {kPaged, kLinear}) {
      open(capabilities, 8);
      const Requests requests{request(100, 4, 1, {5, 5}), request(100, 9, 1, {6}),
                              request(20, 3, 2), request(100, 4, 1, {5, 5}),
                              request(90, 4, 1, {7})};
      std::vector<std::int32_t> counts;
      for (const auto& result : generate(requests)) counts.push_back(result.cached_tokens);
      require(counts == std::vector{0, 100, 0, 101, 90}, "a batch reads its prefix once");
      require(log_.steps[0].size() == 2 && log_.steps[1].size() == 5, "followers wait one step");
      const Steps before = log_.steps;
      generate({request(120, 3)});
      generate(requests);
      require(log_.steps == before, "a repeated batch has the same steps");
    }
  }

  void finished_sequences_are_bounded() {
    Capabilities capabilities = kPaged;
    capabilities.idle_tokens = std::int64_t{3} * kPage;
    open(capabilities, 4);
    for (Token first = 1; first <= 5; ++first) generate({request(20, 2, first)});
    require(log_.slots == 3 && reused(request(21, 1, 3)) == 20, "the newest are kept");
    require(reused(request(21, 1, 4)) == 0, "the least recently used goes first");
    generate({request(250, 2, 9)});
    require(log_.slots == 1 && reused(request(251, 1, 9)) == 250, "the last one is always kept");

    open(kPaged, 4);
    for (int i = 0; i < 300; ++i) generate({request(20, 1, 1 + (i % 200), {i / 200})});
    require(log_.slots == 256, "their number is bounded too");
  }

  void a_failed_device_fails_only_the_calls_in_its_step() {
    open(kPaged, 4);
    const auto failing = model_->start({request(20, 9)});
    failing->advance();
    log_.device_fails = true;
    require(generate({request(3, 4)})[0].token_ids.size() == 4, "a later call goes on");
    bool failed = false;
    try {
      failing->advance();
    } catch (const std::runtime_error&) {
      failed = true;
    }
    require(failed && log_.slots == 0, "the call in that step fails, and leaves no state");
  }

  const Bundle* bundle_;
  Coverage coverage_;
  Log log_;
  std::unique_ptr<PreparedGeneration> model_;
};

}  // namespace fake
