#include "step_plan.h"

#include <algorithm>

#include "trtmc/error.h"

namespace trtmc::generation {

void StepPlan::find_ready(std::span<Job* const> running, Group group) {
  const Limits& limits = decoder_->limits();
  const std::size_t most = most_sequences(limits);
  ready_.clear();
  rows_left_ = limits.step_tokens;
  next_first_job_ = group.shared() ? 0 : first_job_;
  std::size_t index = group.shared() && first_job_ < running.size() ? first_job_ : 0;
  for (std::size_t seen = 0; seen < running.size(); ++seen, ++index) {
    if (index == running.size()) index = 0;
    Job& job = *running[index];
    if (!group.has(*job.caller)) continue;
    if (const auto first = job.request.first_scored()) {  // it runs alone
      const std::int32_t unscored = std::max(*first - job.lanes[0].cached, 0);
      rows_left_ = std::min(rows_left_, unscored + limits.step_outputs);
    }
    for (std::size_t lane = 0; lane < job.lanes.size(); ++lane) {
      const std::int32_t pending = job.pending(lane);
      if (pending == 0) continue;
      if (ready_.size() == most) {
        // A search with more beams than a step holds goes on after the other jobs.
        if (group.shared()) next_first_job_ = seen == 0 ? index + 1 : index;
        return;
      }
      ready_.push_back({&job, lane, job.lanes[lane].cached, pending});
    }
  }
}

void StepPlan::add(Member member) {
  const Job& job = *member.job;
  Request& request = member.job->request;
  members_.push_back(member);
  Sequence& sequence =
      sequences_.emplace_back(request.sequence(member.lane, member.start, member.count));
  sequence.slot = job.lanes[member.lane].slot;
  members_.back().outputs = sequence.outputs;
  rows_left_ -= member.count;
  if (sequence.outputs > 0) {
    logits_ |= request.wants_logits();
    needs_tokens_ |= request.needs_tokens();
  }

  if (job.unseen > 0) {
    tokens_.push_back(-2 - job.output);
    return;
  }
  const std::size_t first_row = tokens_.size();
  const auto rows = request.tokens(member.lane).subspan(member.start, member.count);
  tokens_.insert(tokens_.end(), rows.begin(), rows.end());
  const PreparedRequest& given = request.given();
  if (given.embeddings.values.empty() || member.start >= std::ssize(given.prompt)) return;
  if (!embeddings_.empty() && given.embeddings.shape[1] != embedding_width_) {
    fail("one request's embeddings have ", given.embeddings.shape[1], " columns and another's ",
         embedding_width_, "; expected the decoder's width");
  }
  embedding_width_ = given.embeddings.shape[1];
  request.embed(member.start, std::span(tokens_).subspan(first_row), first_row, embeddings_);
}

void StepPlan::make(std::span<Job* const> running, Group group) {
  members_.clear();
  sequences_.clear();
  tokens_.clear();
  embeddings_.clear();
  logits_ = needs_tokens_ = false;
  find_ready(running, group);

  const auto take = [&](Member member, std::int32_t count) {
    member.count = count;
    add(member);
  };
  const auto is_prompt = [](const Member& member) { return member.count > 1; };
  if (decoder_->capabilities().mixed_steps) {
    // Decoding rows go first, and prompts fill the rest, so that a long one does not hold them up.
    for (const Member& member : ready_) {
      if (!is_prompt(member)) add(member);
    }
    for (const Member& member : ready_) {
      if (is_prompt(member) && rows_left_ > 0) take(member, std::min(member.count, rows_left_));
    }
  } else {
    // Each sequence takes as many rows as the first prompt that is still being read, or else one.
    const auto prompt = std::ranges::find_if(ready_, is_prompt);
    const std::int32_t count = prompt == ready_.end() ? 1 : std::min(prompt->count, rows_left_);
    for (const Member& member : ready_) {
      if (member.count >= count && rows_left_ >= count) take(member, count);
    }
  }
  if (!embeddings_.empty()) embeddings_.resize(tokens_.size() * embedding_width_);
}

void StepPlan::commit() {
  first_job_ = next_first_job_;
  std::int32_t output = 0;
  for (const Member& member : members_) {
    Job& job = *member.job;
    job.lanes[member.lane].cached += member.count;
    if (member.outputs > 0 && !job.request.wants_logits()) {
      ++job.unseen;
      job.output = output;
    }
    output += member.outputs;
  }
}

}  // namespace trtmc::generation
