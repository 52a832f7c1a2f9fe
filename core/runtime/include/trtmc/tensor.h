#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace trtmc {

using Token = std::int32_t;
using Shape = std::vector<std::int64_t>;

/// Row-major values on the host. Whatever precision an engine computes in, it takes and gives
/// these.
template <class T>
struct Array {
  Shape shape;
  std::vector<T> values;
};

/// A borrowed input of an engine.
struct NamedInput {
  std::string name;
  Shape shape;
  std::variant<std::span<const std::int32_t>, std::span<const float>, std::span<const std::uint8_t>>
      values;
};

}  // namespace trtmc
