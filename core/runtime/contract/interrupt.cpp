#include "trtmc/interrupt.h"

#include <utility>

namespace trtmc {
namespace {

thread_local const std::function<void()>* current = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(current, &check_)) {}

InterruptScope::~InterruptScope() { current = outer_; }

void check_interrupt() {
  if (current != nullptr && *current) (*current)();
}

}  // namespace trtmc
