#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace trtmc::generation {

/// Collects text up to the first stop string. Text and stop strings are UTF-8, and no stop string
/// is empty, so every cut falls between characters.
class StopFilter {
 public:
  explicit StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// Says whether a stop string is now complete. Nothing may be pushed after that.
  bool push(std::string_view piece);
  /// Lets go of an ending that no more text can turn into a stop string.
  void finish() { settled_ = text_.size(); }
  /// The text that is sure to come before any stop string.
  std::string_view settled() const { return std::string_view(text_).substr(0, settled_); }

 private:
  std::vector<std::string> stops_;
  std::string text_;
  std::size_t settled_ = 0;
};

}  // namespace trtmc::generation
