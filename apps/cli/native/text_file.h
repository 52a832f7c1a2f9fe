#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace trtmc::cli {

/// A text file as people save it: UTF-8 or UTF-16, with or without a BOM, with any line ends.
/// The path "-" is standard input.
class TextFile {
 public:
  explicit TextFile(std::string_view path) : path_(path) {}

  /// For messages.
  std::string name() const { return is_standard_input() ? "standard input" : path_; }
  /// UTF-8 without a BOM, whose lines end in \n.
  std::string read() const;
  /// As `read`, but leaves the text to be read again. Nothing for a pipe or a terminal.
  std::optional<std::string> peek() const;

 private:
  bool is_standard_input() const { return path_ == "-"; }

  std::string path_;
};

}  // namespace trtmc::cli
