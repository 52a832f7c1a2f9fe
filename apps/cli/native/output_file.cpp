#include "output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <limits>
#include <utility>

#include "console.h"

namespace trtmc::cli {
namespace {

namespace fs = std::filesystem;

// Gives 0 or the error's number.
int write_at(int file, std::string_view bytes, std::size_t offset) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno != EINTR) return errno;
    if (written < 0) continue;
    bytes.remove_prefix(written);
    offset += written;
  }
  return 0;
}

// A link stays, and the file that it names is replaced.
fs::path target_of(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored) ? fs::weakly_canonical(path, ignored) : path;
}

template <class T>
void append_nan(std::string& bytes, std::size_t size) {
  const T nan = std::numeric_limits<T>::quiet_NaN();
  for (; size > 0; size -= sizeof nan)
    bytes.append(reinterpret_cast<const char*>(&nan), sizeof nan);
}

}  // namespace

void check_output(const fs::path& path, std::span<const std::string> inputs) {
  const std::string name = path.string();
  if (struct stat output{}; ::stat(path.c_str(), &output) == 0) {
    if (!S_ISREG(output.st_mode)) fail<OutputError>(name, " is a folder or a device; name a file");
    for (const std::string& input : inputs) {
      struct stat other{};
      const int failed =
          input == "-" ? ::fstat(STDIN_FILENO, &other) : ::stat(input.c_str(), &other);
      if (failed == 0 && other.st_dev == output.st_dev && other.st_ino == output.st_ino) {
        fail<UsageError>(name, " is an input too; give the output another name");
      }
    }
    if (::access(path.c_str(), W_OK) != 0)
      fail<OutputError>(name, " is read-only; name another file");
  }
  const fs::path folder = target_of(path).parent_path() / ".";
  if (::access(folder.c_str(), W_OK | X_OK) != 0) {
    const int error = errno;
    fail<OutputError>("cannot write ", name, ": ", std::strerror(error),
                      error == ENOENT ? "; create the folder" : "; name a file in another folder");
  }
}

OutputFile::~OutputFile() {
  if (size_ == 0) discard();
  if (file_ < 0) return;
  close();
  tell("trtmc: the results so far are in ");
  tell(partial_.native());
  tell("\n");
}

void OutputFile::refuse(int error) const {
  fail<OutputError>("cannot write ", path_.string(), ": ", std::strerror(error),
                    error == ENOSPC ? "; free some space, or" : ";", " write it elsewhere");
}

void OutputFile::open() {
  const fs::path target = target_of(path_);
  for (int attempt = 1; file_ < 0; ++attempt) {
    partial_ = target;
    partial_.replace_extension(
        join(".partial", attempt > 1 ? std::to_string(attempt) : "", target.extension().string()));
    file_ = ::open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file_ < 0 && errno != EEXIST) refuse(errno);
  }
  if (struct stat earlier{}; ::stat(target.c_str(), &earlier) == 0) {
    ::fchmod(file_, earlier.st_mode & ACCESSPERMS);
  }
  where_ = "; the results so far are in " + partial_.string();
  add_to_interrupt_message(where_.c_str());
}

void OutputFile::close() {
  add_to_interrupt_message("");
  ::close(std::exchange(file_, -1));
}

void OutputFile::append(std::string_view bytes, std::string_view header) {
  if (bytes.empty()) return;
  const DelayedInterrupt whole;
  if (file_ < 0) open();
  const std::size_t end = std::max(size_, header.size());
  int error = write_at(file_, bytes, end);
  if (error == 0) error = write_at(file_, header, 0);
  if (error != 0) {
    [[maybe_unused]] const int ignored = ::ftruncate(file_, static_cast<off_t>(size_));
    refuse(error);
  }
  size_ = end + bytes.size();
}

void OutputFile::commit() {
  const DelayedInterrupt whole;
  if (file_ < 0) open();
  if (::fsync(file_) != 0 && errno != EINVAL) refuse(errno);
  if (::rename(partial_.c_str(), target_of(path_).c_str()) != 0) refuse(errno);
  close();
}

void OutputFile::discard() {
  if (file_ < 0) return;
  close();
  ::unlink(partial_.c_str());
}

void write_file(const fs::path& path, std::string_view bytes) {
  const DelayedInterrupt whole;
  OutputFile file(path);
  file.append(bytes);
  file.commit();
}

void NpyWriter::add(const Shape& shape, std::string_view bytes) {
  if (row_bytes_ == 0) {
    std::size_t values = 1;
    for (const std::int64_t size : shape) values *= size;
    shape_ = shape;
    row_bytes_ = bytes.size();
    is_double_ = bytes.size() == values * sizeof(double);
  }
  if (shape != shape_) fail("its values have another shape than those before; write .jsonl");
  write_missing();
  pending_ += bytes;
  ++rows_;
}

void NpyWriter::add_missing() {
  ++missing_;
  if (row_bytes_ > 0) write_missing();
}

void NpyWriter::write_missing() {
  (is_double_ ? append_nan<double> : append_nan<float>)(pending_, missing_ * row_bytes_);
  rows_ += std::exchange(missing_, 0);
}

void NpyWriter::flush(OutputFile& file) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::size_t kHeaderSize = 128;
  constexpr std::string_view kStart("\x93NUMPY\x01\x00\x76\x00", 10);  // 0x76 more bytes follow
  std::string header = join(kStart, "{'descr': '<f", is_double_ ? 8 : 4,
                            "', 'fortran_order': False, 'shape': (", rows_, ",");
  for (const std::int64_t size : shape_) header += join(" ", size, ",");
  header += ")}";
  header.resize(kHeaderSize - 1, ' ');
  file.append(std::exchange(pending_, {}), header + "\n");
}

}  // namespace trtmc::cli
