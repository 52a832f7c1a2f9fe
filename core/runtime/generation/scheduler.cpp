#include "scheduler.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "sources.h"
#include "trtmc/error.h"
#include "trtmc/generation/sampler.h"
#include "trtmc/interrupt.h"

namespace trtmc::generation {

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

std::int32_t Batch::pending(const Running& running, std::size_t lane) const {
  const auto tokens = requests_[running.request].tokens(lane);
  return static_cast<std::int32_t>(tokens.size()) - running.lanes[lane].cached;
}

std::size_t Batch::width() const {
  std::size_t lanes = 0;
  for (const Running& running : running_) lanes += requests_[running.request].width();
  return lanes;
}

bool Scheduler::step(Batch& batch) {
  try {
    if (!admit(batch)) return true;
    for (plan(batch); must_evict(); plan(batch)) evict_youngest();
    if (sequences_.empty()) return false;
    run(batch);
  } catch (const std::exception&) {
    batch.failure_ = std::current_exception();
    release_all(batch);
  }
  return true;
}

std::size_t Scheduler::requests_running() const {
  std::size_t count = 0;
  for (const Batch* batch : batches_) count += batch->running_.size();
  return count;
}

// `promised` is what the sources that are not yet written will take, the request's own included.
// A request on its own is always let in: if it does not fit, the decoder says why.
bool Scheduler::has_room(const Request& request, std::int64_t promised) const {
  if (requests_running() == 0) return true;
  auto needed = static_cast<std::int64_t>(request.first_length());
  std::size_t lanes = request.width();
  for (const Batch* batch : batches_) lanes += batch->width();
  if (!decoder_->capabilities().paging) {
    return std::cmp_less_equal(lanes, decoder_->limits().step_sequences) &&
           decoder_->free_tokens() >= needed;
  }
  for (const Batch* batch : batches_) {
    for (const Running& running : batch->running_) needed += batch->pending(running, 0);
  }
  // Twice the margin of `must_evict`, so that an evicted request does not come straight back.
  const auto margin = static_cast<std::int64_t>(2 * lanes * decoder_->capabilities().page_tokens);
  return decoder_->free_tokens() >= needed + promised + margin;
}

std::size_t Scheduler::most_sequences() const {
  const Limits& limits = decoder_->limits();
  return std::min({limits.step_sequences, limits.step_outputs, limits.step_tokens});
}

bool Scheduler::admit(Batch& batch) {
  const std::int64_t page = decoder_->capabilities().page_tokens;
  Sources sources(*decoder_);
  std::int64_t promised = 0;
  bool done = true;
  while (!batch.waiting_.empty()) {
    Request& request = batch.requests_[batch.waiting_.front()];
    if (!batch.running_.empty() && batch.width() + request.width() > most_sequences()) break;
    promised += (source_rows(*decoder_, request.given()) + page - 1) / page * page;
    if (!has_room(request, promised)) break;
    done = sources.fits(request.given());
    if (!done) break;
    request.begin();
    batch.running_.push_back({batch.waiting_.front(), {Lane{}}});
    batch.waiting_.pop_front();
    const Slot slot = decoder_->acquire();
    batch.running_.back().lanes[0].slot = slot;
    sources.add(slot, request.given());
  }
  sources.write();
  return done;
}

void Scheduler::add(Batch& batch, Member member, std::int32_t count) {
  const Running& running = batch.running_[member.running];
  const Lane& lane = running.lanes[member.lane];
  Request& request = batch.requests_[running.request];
  members_.push_back(member);
  sequences_.push_back(request.sequence(member.lane, lane.cached, count));
  sequences_.back().slot = lane.slot;
  wants_logits_ |= sequences_.back().outputs > 0 && request.wants_logits();

  const std::size_t first_row = tokens_.size();
  const auto rows = request.tokens(member.lane).subspan(lane.cached, count);
  tokens_.insert(tokens_.end(), rows.begin(), rows.end());
  if (request.given().embeddings.values.empty()) return;
  embedding_width_ = request.given().embeddings.shape[1];
  request.embed(lane.cached, std::span(tokens_).subspan(first_row), first_row, embeddings_);
}

void Scheduler::plan(Batch& batch) {
  ready_.clear();
  members_.clear();
  sequences_.clear();
  tokens_.clear();
  embeddings_.clear();
  wants_logits_ = false;

  const Limits& limits = decoder_->limits();
  std::int32_t budget = limits.step_tokens;
  for (std::size_t index = 0; index < batch.running_.size(); ++index) {
    const Running& running = batch.running_[index];
    // More beams than a step holds take several steps.
    for (std::size_t lane = 0; lane < running.lanes.size(); ++lane) {
      if (batch.pending(running, lane) == 0 || ready_.size() == most_sequences()) continue;
      ready_.push_back({index, lane});
    }
    if (const auto first = batch.requests_[running.request].first_scored()) {
      const std::int32_t unscored = std::max(*first - running.lanes[0].cached, 0);
      budget = std::min(budget, unscored + limits.step_outputs);
    }
  }
  const auto pending = [&](Member it) {
    return batch.pending(batch.running_[it.running], it.lane);
  };
  const auto take = [&](Member member, std::int32_t count) {
    add(batch, member, count);
    budget -= count;
  };

  if (decoder_->capabilities().mixed_steps) {
    // Decoding rows go first, so that a long prompt does not hold them up.
    for (const Member member : ready_) {
      if (pending(member) == 1) take(member, 1);
    }
    for (const Member member : ready_) {
      if (pending(member) > 1 && budget > 0) take(member, std::min(pending(member), budget));
    }
    return;
  }
  // Every sequence takes as many rows as the oldest prompt that is still being read, or else one.
  const auto reading = std::ranges::find_if(ready_, [&](Member it) { return pending(it) > 1; });
  const std::int32_t count = reading == ready_.end() ? 1 : std::min(pending(*reading), budget);
  for (const Member member : ready_) {
    if (pending(member) >= count && budget >= count) take(member, count);
  }
}

// A paged cache grows by whole pages, so one more token can take a page of `free_tokens`.
bool Scheduler::must_evict() const {
  const Capabilities& cache = decoder_->capabilities();
  if (sequences_.empty() || !cache.paging || requests_running() == 1) return false;
  return decoder_->free_tokens() <
         std::ssize(tokens_) + (cache.page_tokens * std::ssize(sequences_));
}

void Scheduler::evict_youngest() {
  for (Batch* batch : batches_ | std::views::reverse) {
    if (batch->running_.empty()) continue;
    batch->waiting_.push_front(batch->running_.back().request);
    release(batch->running_.back().lanes);
    batch->running_.pop_back();
    return;
  }
}

void Scheduler::run(Batch& batch) {
  if (!embeddings_.empty()) embeddings_.resize(tokens_.size() * embedding_width_);
  StepResult result = decoder_->step({.sequences = sequences_,
                                      .tokens = tokens_,
                                      .embeddings = embeddings_,
                                      .logits = wants_logits_});
  if (std::ranges::any_of(result.tokens, [](Token token) { return token < 0; })) {
    fail_invalid_logits();
  }

  const Clock::duration elapsed = Clock::now() - *batch.started_;
  const std::size_t vocabulary = decoder_->vocabulary();
  std::size_t output = 0;
  for (std::size_t i = 0; i < sequences_.size(); output += sequences_[i++].outputs) {
    const Sequence& sequence = sequences_[i];
    Running& running = batch.running_[members_[i].running];
    Request& request = batch.requests_[running.request];
    running.lanes[members_[i].lane].cached += sequence.count;
    if (sequence.outputs == 0) continue;
    batch.changed_.push_back(running.request);
    if (!request.wants_logits()) {
      request.accept(result.tokens.at(output), elapsed);
      continue;
    }
    const auto rows =
        std::span(result.logits.values).subspan(output * vocabulary, sequence.outputs * vocabulary);
    if (const auto first = request.first_scored()) {
      // After an eviction the rows come again from the start.
      batch.logits_->resize(std::max(sequence.start - *first, 0) * vocabulary);
      batch.logits_->insert(batch.logits_->end(), rows.begin(), rows.end());
    } else if (request.width() == 1) {
      request.accept(request.choose(rows), elapsed);
    } else if (const auto parents = request.offer(members_[i].lane, rows, elapsed)) {
      branch(running, *parents);
    }
  }
  std::erase_if(batch.running_, [&](const Running& running) {
    const Request& request = batch.requests_[running.request];
    const bool over = request.first_scored() ? batch.pending(running, 0) == 0 : request.finished();
    if (over) release(running.lanes);
    return over;
  });
}

// A lane's first child takes over its slot, and the others fork it. Lanes with no child are
// released before any fork, so that beams never hold more slots than there are beams.
void Scheduler::branch(Running& running, std::span<const std::size_t> parents) {
  std::vector<Lane> children(parents.size());
  for (std::size_t i = 0; i < parents.size(); ++i) {
    Lane& parent = running.lanes[parents[i]];
    children[i] = {std::exchange(parent.slot, Lane::kNoSlot), parent.cached};
  }
  release(running.lanes);
  running.lanes = std::move(children);
  for (std::size_t i = 0; i < parents.size(); ++i) {
    const auto heir = std::ranges::find(parents, parents[i]) - parents.begin();
    Slot& slot = running.lanes[i].slot;
    if (slot == Lane::kNoSlot) slot = decoder_->fork(running.lanes[heir].slot);
  }
}

void Scheduler::release(std::span<const Lane> lanes) noexcept {
  for (const Lane& lane : lanes) {
    if (lane.slot != Lane::kNoSlot) decoder_->release(lane.slot);
  }
}

void Scheduler::release_all(Batch& batch) noexcept {
  for (const Running& running : batch.running_) release(running.lanes);
  batch.running_.clear();
  batch.waiting_.clear();
}

}  // namespace trtmc::generation
