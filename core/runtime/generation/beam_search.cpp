#include "beam_search.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "scores.h"

namespace trtmc::generation {

BeamSearch::BeamSearch(const BeamOptions& options, const Lengths& lengths,
                       std::span<const Token> prompt)
    : options_(options), lengths_(lengths), running_{{0, {prompt.begin(), prompt.end()}}} {}

bool BeamSearch::better(const Candidate& left, const Candidate& right) {
  return std::tuple(-left.score, left.beam, left.token) <
         std::tuple(-right.score, right.beam, right.token);
}

bool BeamSearch::offer(std::size_t beam, std::span<const float> scores) {
  // Enough that `width` of them go on, even if every beam offers every end token.
  const std::size_t kept = std::max<std::size_t>(2, 1 + options_.end_tokens) * options_.width;
  const float base = running_[beam].score;
  const auto hopeless = [&](float score) {
    return score == -kInfinity || (candidates_.size() == kept && score < candidates_[0].score);
  };
  constexpr std::size_t kBlock = 128;  // nearly every block is dismissed by its maximum
  for (std::size_t start = 0; start < scores.size(); start += kBlock) {
    const auto block = scores.subspan(start, std::min(kBlock, scores.size() - start));
    if (hopeless(base + maximum(block))) continue;
    for (std::size_t i = 0; i < block.size(); ++i) {
      if (hopeless(base + block[i])) continue;
      candidates_.push_back({base + block[i], beam, static_cast<Token>(start + i)});
      std::ranges::push_heap(candidates_, better);
      if (candidates_.size() <= kept) continue;
      std::ranges::pop_heap(candidates_, better);
      candidates_.pop_back();
    }
  }
  return ++offers_ == running_.size();
}

std::vector<std::size_t> BeamSearch::advance(const Ends& ends) {
  std::ranges::sort_heap(candidates_, better);
  std::vector<Beam> next;
  std::vector<std::size_t> parents;
  for (std::size_t rank = 0; rank < candidates_.size() && next.size() < options_.width; ++rank) {
    const Candidate& candidate = candidates_[rank];
    Beam beam{candidate.score, running_[candidate.beam].tokens};
    beam.tokens.push_back(candidate.token);
    if (beam.tokens.size() < lengths_.most && !ends(beam.tokens)) {
      next.push_back(std::move(beam));
      parents.push_back(candidate.beam);
    } else if (rank < options_.width) {
      keep_finished(std::move(beam));
    }
  }
  candidates_.clear();
  offers_ = 0;
  running_ = std::move(next);
  if (!may_improve()) running_.clear();
  parents.resize(running_.size());
  return parents;
}

std::span<const Token> BeamSearch::best() const {
  if (finished_.empty()) fail_no_token();
  return finished_.front().tokens;
}

float BeamSearch::penalised(float score, std::size_t length) const {
  const auto added = static_cast<double>(length - lengths_.prompt);
  return score / static_cast<float>(std::pow(added, double{options_.length_penalty}));
}

void BeamSearch::keep_finished(Beam beam) {
  beam.score = penalised(beam.score, beam.tokens.size());
  const auto place =
      std::ranges::find_if(finished_, [&](const Beam& other) { return other.score < beam.score; });
  finished_.insert(place, std::move(beam));
  if (finished_.size() > options_.width) finished_.pop_back();
}

bool BeamSearch::may_improve() const {
  if (running_.empty()) return false;
  if (finished_.size() < options_.width) return true;
  if (options_.early_stopping == EarlyStopping::kAtOnce) return false;
  const Beam& leader = running_.front();
  const bool longer_is_better =
      options_.early_stopping == EarlyStopping::kNever && options_.length_penalty > 0;
  return penalised(leader.score, longer_is_better ? lengths_.most : leader.tokens.size()) >
         finished_.back().score;
}

}  // namespace trtmc::generation
