#pragma once

#include <cstdint>
#include <vector>

#include "trtmc/engine.h"

namespace trtmc {

/// The inputs `sequences` and `positions` of one call of a graph over packed sequences.
class Packing {
 public:
  /// Whether the call has room for one more sequence.
  bool fits(std::int64_t rows, const Limits& limits) const {
    return sequences() < limits.step_sequences && tokens() + rows <= limits.step_tokens;
  }

  void add(std::int32_t rows) {
    table_.insert(table_.end(), {tokens(), rows});
    for (std::int32_t row = 0; row < rows; ++row) positions_.push_back(row);
  }

  std::int32_t sequences() const { return static_cast<std::int32_t>(table_.size() / 2); }
  std::int32_t tokens() const { return static_cast<std::int32_t>(positions_.size()); }

  /// They borrow from this object.
  std::vector<NamedInput> inputs() const {
    return {{"sequences", {sequences(), 2}, std::span<const std::int32_t>(table_)},
            {"positions", {tokens()}, std::span<const std::int32_t>(positions_)}};
  }

 private:
  std::vector<std::int32_t> table_;
  std::vector<std::int32_t> positions_;
};

}  // namespace trtmc
