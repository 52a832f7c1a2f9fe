#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
#include <vector>

#include "request.h"

// What the parts of the scheduler know of a request and of a call. Its mutex guards all of it.

namespace trtmc::generation {

/// One sequence of a request, in the decoder.
struct Lane {
  static constexpr Slot kNoSlot = -1;  ///< only until one is acquired or forked
  Slot slot = kNoSlot;
  std::int32_t cached = 0;  ///< tokens that the slot holds, once the queued steps have run
};

struct Caller;

struct Job {
  /// The rows that a lane has yet to read.
  std::int32_t pending(std::size_t lane) const {
    const std::size_t length = request.tokens(lane).size() + unseen;
    if (unseen > 0 && length >= request.last_length()) return 0;
    return static_cast<std::int32_t>(length) - lanes[lane].cached;
  }

  Request request;
  Caller* caller = nullptr;
  bool running = false;
  bool begun = false;    ///< it has run, though it may be waiting again
  bool changed = false;  ///< it is in its caller's `changed`
  std::vector<Lane> lanes;
  std::int32_t unseen = 0;  ///< new tokens that are still on the device
  std::int32_t output = 0;  ///< the last one's place among its step's outputs

  bool reuses = false;          ///< it may take a prefix, and give one
  std::uint64_t key = 0;        ///< the same whenever this call is repeated
  const Job* leader = nullptr;  ///< an earlier job of the call, whose prompt begins alike
  std::int32_t shared = 0;      ///< for this many tokens
  std::int32_t reused = 0;      ///< the prefix that it began with
};

/// The jobs that were started together.
struct Caller {
  bool done() const { return waiting.empty() && running == 0; }
  /// Whether its steps hold no other caller's jobs.
  bool alone() const { return apart || suspect; }

  std::vector<Job> jobs;
  std::list<Job*> waiting;
  std::size_t running = 0;
  std::vector<Job*> changed;             ///< since its owner last looked
  std::vector<float>* logits = nullptr;  ///< for a job that scores, which is the only one
  bool apart = false;                    ///< it never shares a step
  bool suspect = false;  ///< a step that it shared has failed, and it has had no token since
  Clock::time_point started;
  std::exception_ptr failure;
};

/// The callers whose jobs may be in one step: one that runs alone, or all the others.
class Group {
 public:
  explicit Group(const Caller& caller) : only_(caller.alone() ? &caller : nullptr) {}

  bool shared() const { return only_ == nullptr; }
  bool has(const Caller& caller) const { return shared() ? !caller.alone() : &caller == only_; }

 private:
  const Caller* only_;
};

/// How many sequences a step holds if each has a row and an output.
inline std::size_t most_sequences(const Limits& limits) {
  return std::min({limits.step_sequences, limits.step_outputs, limits.step_tokens});
}

}  // namespace trtmc::generation
