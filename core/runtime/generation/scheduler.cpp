#include "scheduler.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "trtmc/error.h"
#include "trtmc/generation/sampler.h"
#include "trtmc/interrupt.h"

namespace trtmc::generation {
namespace {

// A paged cache grows by whole pages, so one more token can take up to this much of `free_tokens`.
constexpr std::int64_t kLargestPage = 64;

}  // namespace

Batch::Batch(Scheduler& scheduler, std::vector<Request> requests, std::vector<float>* logits)
    : scheduler_(&scheduler),
      requests_(std::move(requests)),
      logits_(logits),
      waiting_(requests_.size()),
      results_(requests_.size()) {
  std::iota(waiting_.begin(), waiting_.end(), 0);
  for (const std::size_t index : waiting_) requests_[index].report(results_[index]);
}

Batch::~Batch() {
  const std::scoped_lock lock(scheduler_->mutex_);
  scheduler_->release_all(*this);
  std::erase(scheduler_->batches_, this);
}

bool Batch::advance() {
  check_interrupt();
  Scheduler& scheduler = *scheduler_;
  const std::scoped_lock lock(scheduler.mutex_);
  if (!started_) {
    scheduler.batches_.push_back(this);
    started_ = Clock::now();
  }
  if (!done() && !scheduler.step(*this)) {
    for (Batch* other : scheduler.batches_) {
      if (!other->running_.empty() && scheduler.step(*other)) break;
    }
  }
  for (const std::size_t index : changed_) requests_[index].report(results_[index]);
  changed_.clear();
  if (failure_) std::rethrow_exception(failure_);
  return !done();
}

const GenerationResult& Batch::result(std::size_t index) const {
  if (index >= results_.size()) {
    fail<UsageError>("there is no request ", index, " among the ", results_.size(), " started");
  }
  return results_[index];
}

std::int32_t Batch::pending(const Running& running) const {
  return static_cast<std::int32_t>(requests_[running.request].tokens().size()) - running.cached;
}

bool Scheduler::step(Batch& batch) {
  try {
    admit(batch);
    for (plan(batch); must_evict(); plan(batch)) evict_youngest();
    if (sequences_.empty()) return false;
    run(batch);
  } catch (const std::exception&) {
    batch.failure_ = std::current_exception();
    release_all(batch);
  }
  return true;
}

std::size_t Scheduler::slots_held() const {
  std::size_t count = 0;
  for (const Batch* batch : batches_) count += batch->running_.size();
  return count;
}

// A request on its own is always let in: if it does not fit, the decoder says why.
bool Scheduler::has_room(std::size_t tokens) const {
  if (slots_held() == 0) return true;
  auto needed = static_cast<std::int64_t>(tokens);
  if (decoder_->capabilities().paging) {
    // Twice the margin of `must_evict`, so that an evicted request does not come straight back.
    needed += 2 * kLargestPage;
    for (const Batch* batch : batches_) {
      for (const auto& running : batch->running_) {
        needed += batch->pending(running) + (2 * kLargestPage);
      }
    }
  }
  return decoder_->free_tokens() >= needed;
}

void Scheduler::admit(Batch& batch) {
  const Limits& limits = decoder_->limits();
  const auto most = static_cast<std::size_t>(
      std::min({limits.step_sequences, limits.step_outputs, limits.step_tokens}));
  while (!batch.waiting_.empty() && batch.running_.size() < most &&
         has_room(batch.requests_[batch.waiting_.front()].tokens().size())) {
    batch.running_.reserve(batch.running_.size() + 1);  // so that no slot is ever lost
    batch.running_.push_back({.request = batch.waiting_.front(), .slot = decoder_->acquire()});
    batch.waiting_.pop_front();
  }
}

void Scheduler::plan(Batch& batch) {
  sequences_.clear();
  tokens_.clear();
  members_.clear();
  const Limits& limits = decoder_->limits();
  std::int32_t budget = limits.step_tokens;
  if (batch.logits_ != nullptr) budget = std::min(budget, limits.step_outputs);

  const auto add = [&](std::size_t member, std::int32_t count) {
    const Batch::Running& running = batch.running_[member];
    Request& request = batch.requests_[running.request];
    Sequence sequence = request.sequence(running.cached, count);
    if (batch.logits_ != nullptr) {
      sequence = {.start = sequence.start,
                  .count = count,
                  .outputs = count,
                  .prompt_length = sequence.prompt_length};
    }
    sequence.slot = running.slot;
    const auto rows = request.tokens().subspan(running.cached, count);
    tokens_.insert(tokens_.end(), rows.begin(), rows.end());
    sequences_.push_back(sequence);
    members_.push_back(member);
    budget -= count;
  };
  const auto pending = [&](std::size_t member) { return batch.pending(batch.running_[member]); };
  const auto members = std::views::iota(std::size_t{0}, batch.running_.size());

  if (decoder_->capabilities().mixed_steps) {
    // Decoding rows go first, so that a long prompt does not hold them up.
    for (const std::size_t member : members) {
      if (pending(member) == 1) add(member, 1);
    }
    for (const std::size_t member : members) {
      if (pending(member) > 1 && budget > 0) add(member, std::min(pending(member), budget));
    }
    return;
  }
  // Every sequence takes as many rows as the oldest prompt that is still being read, or else one.
  const auto reading = std::ranges::find_if(members, [&](auto it) { return pending(it) > 1; });
  const std::int32_t count = reading == members.end() ? 1 : std::min(pending(*reading), budget);
  for (const std::size_t member : members) {
    if (pending(member) >= count && budget >= count) add(member, count);
  }
}

bool Scheduler::must_evict() const {
  if (sequences_.empty() || !decoder_->capabilities().paging || slots_held() == 1) return false;
  return decoder_->free_tokens() < std::ssize(tokens_) + (kLargestPage * std::ssize(sequences_));
}

void Scheduler::evict_youngest() {
  for (Batch* batch : batches_ | std::views::reverse) {
    if (batch->running_.empty()) continue;
    batch->waiting_.push_front(batch->running_.back().request);
    decoder_->release(batch->running_.back().slot);
    batch->running_.pop_back();
    return;
  }
}

void Scheduler::run(Batch& batch) {
  const bool scoring = batch.logits_ != nullptr;
  const StepResult result =
      decoder_->step({.sequences = sequences_, .tokens = tokens_, .logits = scoring});
  if (std::ranges::any_of(result.tokens, [](Token token) { return token < 0; })) {
    fail_invalid_logits();
  }
  if (scoring) {
    const std::vector<float>& rows = result.logits.values;
    // After an eviction the rows come again from the start.
    batch.logits_->resize(static_cast<std::size_t>(sequences_[0].start) * decoder_->vocabulary());
    batch.logits_->insert(batch.logits_->end(), rows.begin(), rows.end());
  }

  const Clock::duration elapsed = Clock::now() - *batch.started_;
  std::size_t output = 0;
  for (std::size_t i = 0; i < sequences_.size(); ++i) {
    Batch::Running& running = batch.running_[members_[i]];
    running.cached += sequences_[i].count;
    if (scoring || sequences_[i].outputs == 0) continue;
    batch.requests_[running.request].accept(result.tokens.at(output++), elapsed);
    batch.changed_.push_back(running.request);
  }
  std::erase_if(batch.running_, [&](const Batch::Running& running) {
    const bool over = batch.requests_[running.request].finished() || batch.pending(running) == 0;
    if (over) decoder_->release(running.slot);
    return over;
  });
}

void Scheduler::release_all(Batch& batch) noexcept {
  for (const auto& running : batch.running_) decoder_->release(running.slot);
  batch.running_.clear();
  batch.waiting_.clear();
}

}  // namespace trtmc::generation
