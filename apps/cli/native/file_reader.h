#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace trtmc::cli {

/// The most that is held of a text: a line, or a file that is read whole.
inline constexpr std::size_t kLargestText = 64U << 20U;

/// The path "-" is "standard input".
std::string name_of_path(const std::string& path);

/// A file or a pipe, read once: whole, or a line at a time. The path "-" is standard input.
class FileReader {
 public:
  explicit FileReader(const std::string& path);
  /// Over contents that were read before.
  FileReader(std::string name, std::string bytes);
  ~FileReader();
  FileReader(const FileReader&) = delete;
  FileReader& operator=(const FileReader&) = delete;

  const std::string& name() const { return name_; }
  /// The first bytes, which are still to be read. Only before the first line.
  std::string_view head();
  std::string rest(std::size_t limit);

  /// The next line without its end or a BOM. UTF-16 is decoded; other bytes are left as they are.
  std::optional<std::string> line();
  /// Of the line just given, from 1.
  std::size_t line_number() const { return line_number_; }
  /// Whether the writer of a pipe has paused, so that `line` would wait.
  bool is_idle() const;
  /// How much has been read, from 0 to 1; nothing for a pipe.
  std::optional<double> share_read() const;

 private:
  /// Says whether there were more bytes.
  bool fill();
  /// The unit at `at` if it is ASCII, and otherwise a value that is not.
  char ascii_at(std::size_t at) const;
  std::size_t unit() const { return high_byte_ ? 2 : 1; }
  std::string decoded(std::string_view bytes) const;

  std::string name_;
  int file_ = -1;
  bool ended_ = false;
  std::string buffer_;
  std::size_t start_ = 0;  ///< of the unread part of the buffer
  std::size_t bytes_read_ = 0;
  std::size_t size_ = 0;
  std::size_t line_number_ = 0;
  std::optional<std::size_t> high_byte_;
  bool after_return_ = false;
};

}  // namespace trtmc::cli
