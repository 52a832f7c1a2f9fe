#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace trtmc::generation {

/// Serves threads in order of arrival. A thread that locks a std::mutex again at once, as a decode
/// loop does, can keep the others waiting until its last token.
class FairMutex {
 public:
  void lock() {
    std::unique_lock guard(mutex_);
    const std::uint64_t ticket = issued_++;
    turn_.wait(guard, [&] { return serving_ == ticket; });
  }

  void unlock() {
    const std::scoped_lock guard(mutex_);
    ++serving_;
    turn_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable turn_;
  std::uint64_t issued_ = 0;
  std::uint64_t serving_ = 0;
};

}  // namespace trtmc::generation
