#include "budget.h"

#include <algorithm>

namespace trtmc::jinja {
namespace {

constexpr std::size_t kBaseSteps = 2'000'000;
constexpr std::size_t kStepsPerByte = 2'000;
constexpr std::size_t kMaxSteps = 100'000'000;
constexpr std::size_t kAllocationOverhead = 16;
constexpr const char* kRemedy = "; shorten the conversation, or check the template for a runaway";

struct Budget {
  std::size_t allowed_steps = 0;
  std::size_t steps = 0;
  std::size_t memory = 0;
  int depth = 0;
};

thread_local Budget budget;

}  // namespace

void reset_budget(std::size_t input_bytes) {
  budget = {.allowed_steps = std::min(kMaxSteps, kBaseSteps + kStepsPerByte * input_bytes)};
}

void spend(std::size_t steps) {
  budget.steps += steps;
  if (budget.steps > budget.allowed_steps) {
    fail("the chat template takes more than the limit of ", budget.allowed_steps, " steps", kRemedy,
         " loop");
  }
}

void claim_memory(std::size_t bytes) {
  if (bytes > kMaxMemory || budget.memory + bytes > kMaxMemory) {
    fail("the chat template needs more than the limit of ", kMaxMemory >> 20, " MiB of memory",
         kRemedy, " loop");
  }
  scan(bytes);
  budget.memory += bytes + kAllocationOverhead;
}

void release_memory(std::size_t bytes) noexcept { budget.memory -= bytes + kAllocationOverhead; }

Descent::Descent() {
  if (budget.depth >= kMaxDepth) {
    fail("the chat template goes deeper than the limit of ", kMaxDepth,
         " levels; flatten the input, or check the template for endless recursion");
  }
  spend();
  ++budget.depth;
}

Descent::~Descent() { --budget.depth; }

}  // namespace trtmc::jinja
