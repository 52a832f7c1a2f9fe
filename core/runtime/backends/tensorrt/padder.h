#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorrt/network.h"

namespace trtmc::tensorrt {

/// Turns a call over packed sequences into calls over groups, each padded to its longest.
class Padder {
 public:
  /// A row of the input `sequences`.
  struct Packed {
    std::int32_t first;
    std::int32_t count;
  };

  /// Some of the call's sequences, by index, and the size of their padded call.
  struct Group {
    std::span<const std::int32_t> members;
    Extent extent;
  };

  explicit Padder(const Network& network);

  /// Starts on a call, and gives its sequences.
  std::span<const Packed> start(const Call& call);
  /// As many of the first of these sequences as one profile takes.
  Group take(std::span<const std::int32_t> candidates) const;
  /// The group's inputs, which last until the next `pad`.
  std::vector<const void*> pad(const Call& call, const Group& group);

 private:
  const Network* network_;
  std::size_t table_;  // the place of `sequences` among the inputs
  std::vector<Packed> packed_;
  std::vector<std::vector<std::byte>> padded_;
};

}  // namespace trtmc::tensorrt
