#pragma once

#include <cstddef>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "fair_mutex.h"
#include "request.h"
#include "trtmc/engine.h"
#include "trtmc/task.h"

namespace trtmc::generation {

class Batch;

/// One sequence of a request, in the decoder.
struct Lane {
  static constexpr Slot kNoSlot = -1;  ///< only until one is acquired or forked
  Slot slot = kNoSlot;
  std::int32_t cached = 0;  ///< tokens that the slot holds
};

struct Running {
  std::size_t request = 0;
  std::vector<Lane> lanes;
};

/// Shares one decoder among batches, on any threads.
///
/// A step holds the requests of one batch only, so that other callers do not change its results.
/// A request starts when the cache has room for its source and its prompt. If the cache later fills
/// up, the youngest request gives up its slots and is recomputed afterwards. A batch that cannot
/// get a slot runs the oldest batch that has one, so that a caller who has paused blocks nobody.
class Scheduler {
 public:
  explicit Scheduler(std::unique_ptr<Decoder> decoder) : decoder_(std::move(decoder)) {}
  const Decoder& decoder() const { return *decoder_; }

 private:
  friend class Batch;

  /// A sequence of the step: its request's place in the batch's `running_`, and its lane.
  struct Member {
    std::size_t running = 0;
    std::size_t lane = 0;
  };

  /// Says whether the batch had anything that could run. A failure is kept in the batch.
  bool step(Batch& batch);
  /// Says whether it is done: if not, more sources wait than one call of the encoder could take.
  bool admit(Batch& batch);
  bool has_room(const Request& request, std::int64_t promised) const;
  std::size_t most_sequences() const;
  void plan(Batch& batch);
  void add(Batch& batch, Member member, std::int32_t count);
  bool must_evict() const;
  void evict_youngest();
  void run(Batch& batch);
  void branch(Running& running, std::span<const std::size_t> parents);
  void release(std::span<const Lane> lanes) noexcept;
  void release_all(Batch& batch) noexcept;
  std::size_t requests_running() const;

  std::unique_ptr<Decoder> decoder_;
  FairMutex mutex_;              // guards everything here and in the batches, their results aside
  std::vector<Batch*> batches_;  // the oldest first

  // The step being made, kept between steps to save allocations.
  std::vector<Member> ready_;  // the lanes that have rows to read
  std::vector<Member> members_;
  std::vector<Sequence> sequences_;
  std::vector<Token> tokens_;
  std::vector<float> embeddings_;
  std::int64_t embedding_width_ = 0;
  bool wants_logits_ = false;
};

/// Requests that were started together.
class Batch final : public Generation {
 public:
  /// `logits` receives those of a request that scores, which is alone in its batch.
  Batch(Scheduler& scheduler, std::vector<Request> requests, std::vector<float>* logits = nullptr);
  ~Batch() override;
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  bool advance() override;
  const GenerationResult& result(std::size_t index) const override;

 private:
  friend class Scheduler;

  std::int32_t pending(const Running& running, std::size_t lane) const;
  /// The most lanes that the running requests will have.
  std::size_t width() const;
  bool done() const { return waiting_.empty() && running_.empty(); }

  Scheduler* scheduler_;
  std::vector<Request> requests_;
  std::vector<float>* logits_;
  std::deque<std::size_t> waiting_;
  std::vector<Running> running_;  // the oldest first
  std::vector<std::size_t> changed_;
  std::optional<Clock::time_point> started_;
  std::exception_ptr failure_;
  std::vector<GenerationResult> results_;  // written only by the owner's `advance`
};

}  // namespace trtmc::generation
