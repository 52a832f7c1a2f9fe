#include "bytes.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#include "trtmc/error.h"
#include "trtmc/interrupt.h"

namespace trtmc::media {
namespace {

constexpr std::int64_t kMostPipedGiB = 4;

std::string cause(int error) { return std::generic_category().message(error); }

}  // namespace

AudioBytes::AudioBytes(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) fail("its name holds a null character");
  file_.reset(std::fopen(path.c_str(), "rbe"));
  struct stat status{};
  if (!file_ || ::fstat(::fileno(file_.get()), &status) != 0) fail(cause(errno));
  if (S_ISREG(status.st_mode)) {
    size_ = status.st_size;
  } else if (S_ISFIFO(status.st_mode)) {
    spool();
  } else {
    fail("it is a ", S_ISDIR(status.st_mode) ? "folder" : "device", "; expected an audio file");
  }
}

AudioBytes::AudioBytes(std::string_view borrowed) : memory_(borrowed), size_(borrowed.size()) {}

void AudioBytes::spool() {
  std::unique_ptr<std::FILE, Close> copy(std::tmpfile());
  const auto check_written = [](bool written) {
    if (!written) fail("cannot copy the pipe to /tmp (", cause(errno), "); save it as a file");
  };
  check_written(copy != nullptr);
  std::vector<char> block(1 << 16);
  while (true) {
    check_interrupt();
    const auto count = ::read(::fileno(file_.get()), block.data(), block.size());
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(cause(errno));
    size_ += count;
    if (size_ > kMostPipedGiB << 30) {
      fail("the pipe holds more than ", kMostPipedGiB, " GiB; save it as a file");
    }
    check_written(std::fwrite(block.data(), count, 1, copy.get()) == 1);
  }
  check_written(std::fflush(copy.get()) == 0);
  file_ = std::move(copy);
}

std::int64_t AudioBytes::read(std::int64_t offset, std::span<char> into) const noexcept {
  if (offset < 0 || offset >= size_) return 0;
  const std::int64_t count = std::min<std::int64_t>(std::ssize(into), size_ - offset);
  if (!file_) std::copy_n(memory_.begin() + offset, count, into.begin());
  for (std::int64_t done = 0; file_ && done < count;) {
    const auto got = ::pread(::fileno(file_.get()), &into[done], count - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) {
      error_ = got < 0 ? errno : ENODATA;
      return done;
    }
    done += got;
  }
  for (std::int64_t i = 0; i < std::ssize(patch_); ++i) {
    const std::int64_t place = patch_offset_ + i - offset;
    if (place >= 0 && place < count) into[place] = patch_[i];
  }
  return count;
}

std::string AudioBytes::peek(std::int64_t offset, std::int64_t count) const {
  std::string bytes(count, '\0');
  bytes.resize(read(offset, bytes));
  check();
  return bytes;
}

void AudioBytes::patch(std::int64_t offset, std::string bytes) {
  patch_offset_ = offset;
  patch_ = std::move(bytes);
}

void AudioBytes::check() const {
  if (error_ != 0) fail("reading it failed (", cause(error_), "); try again once it is complete");
}

}  // namespace trtmc::media
