#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "trtmc/error.h"
#include "trtmc/tensor.h"

namespace trtmc::cli {

/// A fault of the output, which ends a command whatever its inputs are.
class OutputError : public Error {
 public:
  using Error::Error;
};

/// Throws unless `path` can be written without harm to any of `inputs`, of which "-" is standard
/// input.
void check_output(const std::filesystem::path& path, std::span<const std::string> inputs);

/// Grows beside its path as NAME.partial.SUFFIX, and takes the path's place only at `commit`.
/// After Ctrl-C or a failure the partial file stays, and holds only whole appends.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path) : path_(std::move(path)) {}
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  /// `header`, which always has the same size, is the start of the file from now on.
  void append(std::string_view bytes, std::string_view header = {});
  void commit();
  void discard();

 private:
  void open();
  void close();
  [[noreturn]] void refuse(int error) const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  std::string where_;
  int file_ = -1;
  std::size_t size_ = 0;
};

/// All of it or nothing.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Rows of one shape in NumPy's format.
class NpyWriter {
 public:
  /// The values are float32 or float64, as their number of bytes shows.
  void add(const Shape& shape, std::string_view bytes);
  /// A row of NaN.
  void add_missing();
  /// Appends the rows since the last call, once their shape is known.
  void flush(OutputFile& file);

 private:
  void write_missing();

  Shape shape_;
  std::size_t row_bytes_ = 0;
  bool is_double_ = false;
  std::size_t rows_ = 0;
  std::size_t missing_ = 0;
  std::string pending_;
};

}  // namespace trtmc::cli
