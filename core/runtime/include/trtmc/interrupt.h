#pragma once

#include <functional>

namespace trtmc {

/// While it lives, tasks on this thread call `check` between their engine steps, holding no lock.
/// `check` ends the task's call by throwing, and the model stays usable.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  std::function<void()> check_;
  const std::function<void()>* outer_;
};

/// Calls the check of this thread's innermost scope, if there is one.
void check_interrupt();

}  // namespace trtmc
