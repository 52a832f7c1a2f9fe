#include "common/pages.h"

#include <algorithm>

#include "trtmc/error.h"

namespace trtmc {
namespace {

std::size_t pages_for(std::int32_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

}  // namespace

const PageTable::State& PageTable::at(Slot slot) const {
  if (slot < 0 || slot >= std::ssize(slots_) || !slots_[slot].open) {
    fail("slot ", slot, " is not open; take one with acquire");
  }
  return slots_[slot];
}

Slot PageTable::acquire() {
  const auto slot = std::ranges::find(slots_, false, &State::open) - slots_.begin();
  if (slot == std::ssize(slots_)) slots_.emplace_back();
  slots_[slot].open = true;
  return static_cast<Slot>(slot);
}

Slot PageTable::fork(Slot slot) {
  State state = at(slot);
  const Slot child = acquire();
  for (const Address page : state.pages) ++owners_[page];
  slots_[child] = std::move(state);
  return child;
}

void PageTable::release(Slot slot) noexcept {
  if (slot < 0 || slot >= std::ssize(slots_)) return;
  keep_first(slots_[slot], 0);
  slots_[slot] = {};
}

std::int64_t PageTable::free_tokens() const {
  return (memory_->capacity() - std::ssize(owners_) + std::ssize(spare_)) * kPageTokens;
}

PageTable::Address PageTable::take() {
  const Address page = spare_.back();
  spare_.pop_back();
  owners_[page] = 1;
  return page;
}

void PageTable::keep_first(State& state, std::size_t pages) noexcept {
  for (; state.pages.size() > pages; state.pages.pop_back()) {
    if (--owners_[state.pages.back()] == 0) spare_.push_back(state.pages.back());
  }
}

void PageTable::extend(std::span<const Sequence> sequences) {
  std::int64_t needed = 0;
  for (const Sequence& sequence : sequences) {
    const std::vector<Address>& pages = at(sequence.slot).pages;
    const std::size_t end = pages_for(sequence.start + sequence.count);
    for (std::size_t i = sequence.start / kPageTokens; i < end; ++i) {
      if (i >= pages.size() || owners_[pages[i]] > 1) ++needed;
    }
  }
  if (needed * kPageTokens > free_tokens()) {
    fail("the cache is full at ", memory_->capacity() * kPageTokens,
         " tokens; run fewer or shorter sequences at once, or raise the cache's share of memory");
  }
  while (std::ssize(spare_) < needed) {
    spare_.push_back(memory_->allocate());
    owners_[spare_.back()] = 0;
  }

  for (const Sequence& sequence : sequences) {
    State& state = slots_[sequence.slot];
    keep_first(state, pages_for(sequence.start));
    if (sequence.start % kPageTokens != 0 && owners_[state.pages.back()] > 1) {
      const Address shared = state.pages.back();
      --owners_[shared];
      state.pages.back() = take();
      memory_->copy(state.pages.back(), shared);
    }
    state.length = sequence.start + sequence.count;
    while (state.pages.size() < pages_for(state.length)) state.pages.push_back(take());
  }
}

}  // namespace trtmc
