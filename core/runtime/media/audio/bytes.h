#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace trtmc::media {

/// The contents of an audio file, on disk or in memory, read at any offset.
class AudioBytes {
 public:
  /// A pipe is copied to a temporary file, since decoders seek and a recording is read twice.
  explicit AudioBytes(const std::filesystem::path& path);
  explicit AudioBytes(std::string_view borrowed);

  std::int64_t size() const { return size_; }
  /// Gives how many bytes there were.
  std::int64_t read(std::int64_t offset, std::span<char> into) const noexcept;
  std::string peek(std::int64_t offset, std::int64_t count) const;
  /// From now on these bytes are read at `offset`. The file is not changed.
  void patch(std::int64_t offset, std::string bytes);
  /// Throws if a read has failed, or the file has shrunk.
  void check() const;

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void spool();

  std::unique_ptr<std::FILE, Close> file_;
  std::string_view memory_;
  std::int64_t size_ = 0;
  std::int64_t patch_offset_ = 0;
  std::string patch_;
  mutable int error_ = 0;
};

}  // namespace trtmc::media
