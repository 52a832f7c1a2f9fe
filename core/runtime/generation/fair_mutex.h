#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

namespace trtmc::generation {

/// Serves threads in order of arrival. A thread that locks a std::mutex again at once, as a decode
/// loop does, can keep the others waiting until its last token.
class FairMutex {
 public:
  void lock() {
    std::unique_lock guard(mutex_);
    if (held_) {
      Waiter waiter;
      waiters_.push_back(&waiter);
      waiter.turn.wait(guard, [&] { return waiter.served; });
    }
    held_ = true;
  }

  /// Wakes the next thread only, since there may be hundreds.
  void unlock() {
    const std::scoped_lock guard(mutex_);
    held_ = !waiters_.empty();
    if (!held_) return;
    waiters_.front()->served = true;
    waiters_.front()->turn.notify_one();
    waiters_.pop_front();
  }

 private:
  struct Waiter {
    std::condition_variable turn;
    bool served = false;
  };

  std::mutex mutex_;
  std::deque<Waiter*> waiters_;
  bool held_ = false;
};

}  // namespace trtmc::generation
