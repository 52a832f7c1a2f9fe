#include "file_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "encoding.h"
#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

constexpr std::size_t kHead = 4096;
constexpr int kPatienceMs = 50;

[[noreturn]] void refuse(const std::string& name, int error) {
  fail("cannot read ", name, ": ", std::strerror(error), "; give a file that can be read");
}

}  // namespace

std::string name_of_path(const std::string& path) { return path == "-" ? "standard input" : path; }

FileReader::FileReader(const std::string& path)
    : name_(name_of_path(path)),
      file_(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (file_ < 0) refuse(name_, errno);
  struct stat status{};
  if (::fstat(file_, &status) == 0 && S_ISREG(status.st_mode)) size_ = status.st_size;
}

FileReader::FileReader(std::string name, std::string bytes)
    : name_(std::move(name)), ended_(true), buffer_(std::move(bytes)) {}

FileReader::~FileReader() {
  if (file_ >= 0) ::close(file_);
}

bool FileReader::fill() {
  std::array<char, 1U << 16U> block{};
  while (!ended_) {
    const ssize_t count = ::read(file_, block.data(), block.size());
    if (count > 0) {
      buffer_.erase(0, std::exchange(start_, 0));
      buffer_.append(block.data(), count);
      bytes_read_ += count;
      return true;
    }
    if (count == 0) {
      ended_ = true;
    } else if (errno == EAGAIN) {  // the parent left the file non-blocking
      pollfd wanted{.fd = file_, .events = POLLIN};
      ::poll(&wanted, 1, -1);
    } else if (errno != EINTR) {
      refuse(name_, errno);
    }
  }
  return false;
}

std::string_view FileReader::head() {
  while ((buffer_.size() < 2 || (buffer_.size() < kHead && !is_idle())) && fill()) {
  }
  return std::string_view(buffer_).substr(0, kHead);
}

std::string FileReader::rest(std::size_t limit) {
  // It stops soon after the limit, since a device may never end.
  while (buffer_.size() <= limit && fill()) {
  }
  if (buffer_.size() > limit) {
    fail(name_, " is larger than the limit of ", limit >> 20U, " MiB; shorten it");
  }
  buffer_.erase(0, std::exchange(start_, 0));
  return std::exchange(buffer_, {});
}

char FileReader::ascii_at(std::size_t at) const {
  if (!high_byte_) return buffer_[at];
  return buffer_[at + *high_byte_] == 0 ? buffer_[at + 1 - *high_byte_] : '\xFF';
}

std::string FileReader::decoded(std::string_view bytes) const {
  std::string text;
  try {
    text = high_byte_ ? from_utf16(bytes, *high_byte_, name_) : std::string(bytes);
  } catch (const Error&) {
    return "\xFF";  // no UTF-8 either, so this line is refused and the others are read
  }
  // Joined files have a BOM at the start of each part.
  while (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

std::optional<std::string> FileReader::line() {
  if (line_number_ == 0) {
    const std::string_view first = head();
    high_byte_ = utf16_high_byte(first.substr(0, first.size() & ~std::size_t{1}));
  }
  std::size_t length = 0;
  const auto take = [&](std::size_t ending) {
    const std::string_view bytes = std::string_view(buffer_).substr(start_, length);
    start_ += length + ending;
    ++line_number_;
    return decoded(bytes);
  };
  do {
    while (start_ + length + unit() <= buffer_.size()) {
      const char letter = ascii_at(start_ + length);
      if (std::exchange(after_return_, letter == '\r') && letter == '\n') {
        start_ += unit();
      } else if (letter == '\n' || letter == '\r') {
        return take(unit());
      } else {
        length += unit();
      }
    }
    if (length > kLargestText) {
      fail("line ", line_number_ + 1, " of ", name_, " is longer than the limit of ",
           kLargestText >> 20U, " MiB; split it");
    }
  } while (fill());
  length = buffer_.size() - start_;
  return length == 0 ? std::nullopt : std::optional(take(0));
}

bool FileReader::is_idle() const {
  if (ended_ || size_ > 0) return false;
  // A whole line that is not blank is at hand if a line end follows something else.
  constexpr std::string_view kBlank("\n\r\0 \t", 5);
  const std::size_t text = buffer_.find_first_not_of(kBlank, start_);
  if (line_number_ > 0 && buffer_.find_first_of("\n\r", text) != std::string::npos) return false;
  pollfd wanted{.fd = file_, .events = POLLIN};
  return ::poll(&wanted, 1, kPatienceMs) == 0;
}

std::optional<double> FileReader::share_read() const {
  if (size_ == 0) return {};
  return static_cast<double>(bytes_read_ - (buffer_.size() - start_)) / static_cast<double>(size_);
}

}  // namespace trtmc::cli
