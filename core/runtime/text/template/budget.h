#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "trtmc/error.h"

// What one rendering may use. Every container of the evaluator allocates through `Counted`, every
// recursion holds a `Descent`, and every loop that does not allocate calls `spend` or `scan`.
namespace trtmc::jinja {

/// Of lists and dicts inside each other, and so of JSON input and of the syntax tree.
inline constexpr int kMaxNesting = 256;
/// Of statements, expressions and macro calls under evaluation.
inline constexpr int kMaxDepth = 800;
inline constexpr std::size_t kMaxMemory = std::size_t{256} << 20;
inline constexpr std::size_t kMaxOutput = std::size_t{32} << 20;

/// Starts a new count on this thread. The work allowed grows with the input, because many templates
/// look through all messages for each message.
void reset_budget(std::size_t input_bytes);

/// A step is about the cost of evaluating one node.
void spend(std::size_t steps = 1);

/// The cost of copying or comparing.
inline void scan(std::size_t bytes) { spend(1 + bytes / 64); }

void claim_memory(std::size_t bytes);
void release_memory(std::size_t bytes) noexcept;

class Descent {
 public:
  Descent();
  ~Descent();
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
};

template <class T>
struct Counted {
  using value_type = T;

  Counted() = default;
  template <class Other>
  Counted(const Counted<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    claim_memory(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* data, std::size_t count) noexcept {
    release_memory(count * sizeof(T));
    std::allocator<T>().deallocate(data, count);
  }
  bool operator==(const Counted&) const = default;
};

/// Always valid UTF-8.
using Text = std::basic_string<char, std::char_traits<char>, Counted<char>>;

template <class T>
using Vector = std::vector<T, Counted<T>>;

template <class T, class... Parts>
std::shared_ptr<T> share(Parts&&... parts) {
  return std::allocate_shared<T>(Counted<T>(), std::forward<Parts>(parts)...);
}

/// Throws where Python would raise an exception while rendering.
template <class... Parts>
[[noreturn]] void fault(const Parts&... parts) {
  fail("the chat template failed: ", parts...,
       "; check that the messages and tools have the form that this model expects");
}

}  // namespace trtmc::jinja
