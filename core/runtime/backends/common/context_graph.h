#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/description.h"
#include "trtmc/engine.h"

namespace trtmc {

/// The graph `<decoder>.context`, and the checks of a call of it.
class ContextGraph {
 public:
  ContextGraph(const Bundle& bundle, const Description& decoder);

  const Description& description() const { return description_; }
  /// Checks the arguments of `Decoder::set_contexts`, and adds the input `contexts`.
  Call bind(std::span<const Slot> slots, std::span<const NamedInput> inputs);
  /// The rows of each sequence of that call.
  std::span<const std::int32_t> lengths() const { return lengths_; }
  /// Completes the call: says where the backend keeps a sequence's context.
  void place(std::size_t sequence, std::int32_t where) { table_[2 * sequence + 1] = where; }

  /// Throws unless a slot with that many rows of context can take a context.
  static void check_new(Slot slot, std::int32_t context_length);
  /// Throws unless a slot with that many rows of context can take a step.
  static void check_set(Slot slot, std::int32_t context_length);

 private:
  Description description_;
  std::vector<std::int32_t> table_;
  std::vector<std::int32_t> lengths_;
};

}  // namespace trtmc
