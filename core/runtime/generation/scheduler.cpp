#include "scheduler.h"

#include <algorithm>
#include <utility>

#include "trtmc/error.h"
#include "trtmc/generation/sampler.h"
#include "trtmc/interrupt.h"

namespace trtmc::generation {
namespace {

bool can_reuse(const Capabilities& decoder) {
  return decoder.fork && decoder.rollback && !decoder.reads_length;
}

}  // namespace

Batch::Batch(Scheduler& scheduler, std::vector<Request> requests, std::vector<float>* logits)
    : scheduler_(&scheduler), results_(requests.size()) {
  caller_.logits = logits;
  caller_.apart = logits != nullptr || !scheduler.step_sharing_;
  caller_.jobs.reserve(requests.size());
  caller_.changed.reserve(requests.size());
  for (Request& request : requests) {
    request.report(results_[caller_.jobs.size()]);
    caller_.jobs.push_back({.request = std::move(request), .caller = &caller_});
    caller_.waiting.push_back(&caller_.jobs.back());
  }
  if (scheduler.prefix_reuse_) relate(caller_.jobs);
}

Batch::~Batch() {
  if (!enlisted_) return;
  const std::scoped_lock lock(scheduler_->mutex_);
  scheduler_->roster_.cancel(caller_);
  scheduler_->sweep();
}

bool Batch::advance() {
  check_interrupt();
  Scheduler& scheduler = *scheduler_;
  if (!enlisted_) {
    caller_.started = Clock::now();
    for (const Job& job : caller_.jobs) caller_.started -= job.request.given().spent;
  }
  const std::uint64_t turns = scheduler.shared_turns_;
  const std::scoped_lock lock(scheduler.mutex_);
  if (!std::exchange(enlisted_, true)) scheduler.roster_.enlist(caller_);

  // If every thread in the queue ran a step, each would see its tokens only after all those steps.
  const bool served = !caller_.alone() && turns != scheduler.shared_turns_;
  if (!caller_.done() && caller_.changed.empty() && !served) scheduler.turn(caller_);

  for (Job* job : caller_.changed) {
    GenerationResult& result = results_[job - caller_.jobs.data()];
    job->request.report(result);
    result.cached_tokens = job->reused;
    job->changed = false;
  }
  caller_.changed.clear();
  if (caller_.failure) std::rethrow_exception(caller_.failure);
  return !caller_.done();
}

const GenerationResult& Batch::result(std::size_t index) const {
  if (index >= results_.size()) {
    fail<UsageError>("there is no request ", index, " among the ", results_.size(), " started");
  }
  return results_[index];
}

Scheduler::Scheduler(std::unique_ptr<Decoder> decoder, const LoadOptions& options)
    : decoder_(std::move(decoder)),
      prefix_reuse_(options.prefix_reuse && can_reuse(decoder_->capabilities())),
      step_sharing_(options.step_sharing),
      roster_(*decoder_),
      plan_(*decoder_) {}

void Scheduler::turn(Caller& caller) {
  Group group(caller);
  try {
    if (queued_.empty() && !submit(group) && !roster_.running().empty()) {
      // Others have the room that it needs, and they may have paused.
      group = Group(*roster_.running().front()->caller);
      submit(group);
    }
    // An encoder's call would keep back the tokens that are on their way.
    if (queued_.size() == 1 && !queued_.front().holds_next && !roster_.sources_wait()) {
      submit(group);
    }
  } catch (...) {
    roster_.fail(caller, std::current_exception());
    sweep();
  }
  if (!queued_.empty()) collect();
  if (group.shared()) ++shared_turns_;
}

bool Scheduler::submit(Group group) {
  if (!roster_.admit(group)) return true;
  try {
    return run_plan(group);
  } catch (...) {
    if (plan_.members().empty()) throw;
    blame_plan();
    return true;
  }
}

bool Scheduler::run_plan(Group group) {
  plan_.make(roster_.running(), group);
  while (!roster_.make_room(plan_.step())) {
    if (!queued_.empty()) return false;  // its results may end some sequences
    roster_.evict(*roster_.running().back());
    sweep();
    plan_.make(roster_.running(), group);
  }
  Step step = plan_.step();
  step.stay_on_device = decoder_->capabilities().device_results && !step.logits;
  if (step.sequences.empty() || (!step.stay_on_device && !queued_.empty())) return false;

  StepResult result = decoder_->step(step);
  const auto members = plan_.members();
  if (step.stay_on_device) {
    // Whether a step has a sequence that has ended would otherwise depend on other callers' turns.
    const bool exact = !step_sharing_ && members[0].job->caller->jobs.size() > 1;
    queued_.push_back({{members.begin(), members.end()}, plan_.needs_tokens() || exact});
  }
  plan_.commit();
  if (!step.stay_on_device) take(members, result);
  return true;
}

// The error being handled does not say whose fault it is, so callers that shared the step each try
// again alone.
void Scheduler::blame_plan() {
  const auto members = plan_.members();
  Caller& first = *members[0].job->caller;
  if (std::ranges::all_of(members, [&](const Member& it) { return it.job->caller == &first; })) {
    roster_.fail(first, std::current_exception());
  }
  for (const Member& member : members) {
    Job& job = *member.job;
    if (!job.running) continue;
    job.caller->suspect = true;
    const Lane& lane = job.lanes[member.lane];
    if (!decoder_->capabilities().rollback && decoder_->length(lane.slot) != lane.cached) {
      roster_.evict(job);
    }
  }
  sweep();
}

void Scheduler::collect() {
  const std::vector<Member> members = std::move(queued_.front().members);
  queued_.pop_front();
  StepResult result;
  try {
    result = decoder_->collect();
  } catch (...) {
    for (const Member& member : members) {
      if (member.job == nullptr || !member.job->running) continue;
      roster_.fail(*member.job->caller, std::current_exception());
    }
    roster_.forget();
  }
  take(members, result);
}

void Scheduler::take(std::span<const Member> members, StepResult& result) {
  const Clock::time_point now = Clock::now();
  std::size_t output = 0;
  for (const Member& member : members) {
    if (member.outputs > 0 && member.job != nullptr && member.job->running) {
      try {
        deliver(member, output, result, now);
      } catch (...) {
        roster_.fail(*member.job->caller, std::current_exception());
      }
    }
    output += member.outputs;
  }
  sweep();
}

void Scheduler::deliver(const Member& member, std::size_t output, StepResult& result,
                        Clock::time_point now) {
  Job& job = *member.job;
  Caller& caller = *job.caller;
  Request& request = job.request;
  for (std::int32_t i = 0; i < member.outputs; ++i) {
    if (result.tokens.at(output + i) < 0) fail_invalid_logits();
  }
  caller.suspect = false;
  if (!std::exchange(job.changed, true)) caller.changed.push_back(&job);

  const Clock::duration elapsed = now - caller.started;
  const auto logits = [&] {
    const std::size_t width = decoder_->vocabulary();
    return std::span(result.logits.values).subspan(output * width, member.outputs * width);
  };
  if (!request.wants_logits()) {
    --job.unseen;
    request.accept(result.tokens[output], elapsed);
  } else if (const auto first = request.first_scored()) {
    // After an eviction the rows come again from the start.
    const std::size_t before = std::max(member.start - *first, 0);
    const auto rows = logits();
    caller.logits->resize(before * decoder_->vocabulary());
    caller.logits->insert(caller.logits->end(), rows.begin(), rows.end());
    if (job.pending(0) == 0) roster_.finish(job);
  } else if (request.width() == 1) {
    request.accept(request.choose(logits()), elapsed);
  } else if (const auto parents = request.offer(member.lane, logits(), elapsed)) {
    roster_.branch(job, *parents);
  }
  if (request.finished()) roster_.finish(job);
}

void Scheduler::sweep() noexcept {
  roster_.sweep();
  if (roster_.running().empty()) plan_.reset();
  for (Queued& step : queued_) {
    for (Member& member : step.members) {
      if (member.job != nullptr && !member.job->running) member.job = nullptr;
    }
  }
}

}  // namespace trtmc::generation
