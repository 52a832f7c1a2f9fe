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

/// Shares one decoder among batches, on any threads.
///
/// A step holds the requests of one batch only, so that other callers do not change its results.
/// A request starts when the cache has room for its prompt. If the cache later fills up, the
/// youngest request gives up its slot and is recomputed afterwards. A batch that cannot get a slot
/// runs the oldest batch that has one, so that a caller who has paused blocks nobody.
class Scheduler {
 public:
  explicit Scheduler(std::unique_ptr<Decoder> decoder) : decoder_(std::move(decoder)) {}
  const Decoder& decoder() const { return *decoder_; }

 private:
  friend class Batch;

  /// Says whether the batch had anything that could run. A failure is kept in the batch.
  bool step(Batch& batch);
  void admit(Batch& batch);
  bool has_room(std::size_t tokens) const;
  void plan(Batch& batch);
  bool must_evict() const;
  void evict_youngest();
  void run(Batch& batch);
  void release_all(Batch& batch) noexcept;
  std::size_t slots_held() const;

  std::unique_ptr<Decoder> decoder_;
  FairMutex mutex_;              // guards everything here and in the batches, their results aside
  std::vector<Batch*> batches_;  // the oldest first

  // The step being made, kept between steps to save allocations.
  std::vector<Sequence> sequences_;
  std::vector<Token> tokens_;
  std::vector<std::size_t> members_;  // for each sequence, its place in the batch's `running_`
};

/// Requests that were started together.
class Batch final : public Generation {
 public:
  /// With `logits`, the one request only reads its prompt, and each row's logits are added there.
  Batch(Scheduler& scheduler, std::vector<Request> requests, std::vector<float>* logits = nullptr);
  ~Batch() override;
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  bool advance() override;
  const GenerationResult& result(std::size_t index) const override;

 private:
  friend class Scheduler;

  struct Running {
    std::size_t request = 0;
    Slot slot = 0;
    std::int32_t cached = 0;  // tokens that the slot holds
  };

  std::int32_t pending(const Running& running) const;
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
