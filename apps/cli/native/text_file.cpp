#include "text_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

constexpr std::size_t kLargestFile = 64U << 20U;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool is_surrogate(char32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<unsigned, 4> kLeads{0x00, 0xC0, 0xE0, 0xF0};
  const int rest = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLeads[rest] | code >> (6 * rest));
  for (int i = rest - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

// Where the high byte of each UTF-16 unit is, or nothing for other text. Without a BOM, UTF-16
// shows in the zero high bytes of its ASCII characters.
std::optional<std::size_t> utf16_high_byte(std::string_view bytes) {
  if (bytes.starts_with("\xFE\xFF")) return 0;
  if (bytes.starts_with("\xFF\xFE")) return 1;
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == 0 ? 1 : 0;
  const std::size_t high = zeros[1] > zeros[0] ? 1 : 0;
  if (bytes.size() % 2 == 0 && zeros[high] > bytes.size() / 4) return high;
  return {};
}

std::string from_utf16(std::string_view bytes, std::size_t high, const std::string& name) {
  std::string text;
  std::size_t at = 0;
  const auto next_unit = [&]() -> char32_t {
    if (at + 2 > bytes.size()) fail(name, " ends inside a UTF-16 character; save it again");
    at += 2;
    return static_cast<unsigned char>(bytes[at - 2 + high]) << 8 |
           static_cast<unsigned char>(bytes[at - 1 - high]);
  };
  while (at < bytes.size()) {
    char32_t code = next_unit();
    if (is_surrogate(code)) {
      const char32_t low = next_unit();
      if (code >= 0xDC00 || low < 0xDC00 || low > 0xDFFF) {
        fail(name, " is not valid UTF-16 at byte ", at - 4, "; save it as UTF-8");
      }
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    append_utf8(text, code);
  }
  return text;
}

std::string decode(std::string bytes, const std::string& name) {
  if (const auto high = utf16_high_byte(bytes)) bytes = from_utf16(bytes, *high, name);
  std::string_view rest = bytes;
  while (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());

  std::string text;
  for (std::size_t i = 0; i < rest.size(); ++i) {
    if (rest.substr(i, 2) != "\r\n") text += rest[i] == '\r' ? '\n' : rest[i];
  }
  if (const std::size_t end = std::min(utf8_prefix(text), text.find('\0')); end < text.size()) {
    fail(name, " is not UTF-8 or UTF-16 text, from line ",
         1 + std::ranges::count(std::string_view(text).substr(0, end), '\n'),
         " on; save it as UTF-8");
  }
  return text;
}

// Gives 0 or the error's number. It stops soon after the limit, since a device may never end.
int read_all(int file, std::string& bytes) {
  std::array<char, 1U << 16U> block{};
  while (bytes.size() <= kLargestFile) {
    const ssize_t count = ::read(file, block.data(), block.size());
    if (count == 0) break;
    if (count > 0) {
      bytes.append(block.data(), count);
    } else if (errno == EAGAIN) {  // the parent left the file non-blocking
      pollfd wanted{.fd = file, .events = POLLIN};
      ::poll(&wanted, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

}  // namespace

std::size_t utf8_prefix(std::string_view bytes) {
  std::size_t at = 0;
  while (at < bytes.size()) {
    const auto lead = static_cast<unsigned char>(bytes[at]);
    const std::size_t size = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    const std::string_view character = bytes.substr(at, size);
    char32_t code = size == 1 ? lead : lead & (0x7FU >> size);
    for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3F);
    if (code > 0x10FFFF || is_surrogate(code)) break;
    // Any other fault, such as an overlong form, makes it differ from its own encoding.
    std::string encoded;
    append_utf8(encoded, code);
    if (encoded != character) break;
    at += size;
  }
  return at;
}

std::string TextFile::read() const {
  const int file = is_standard_input() ? STDIN_FILENO : ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  std::string bytes;
  const int error = file < 0 ? errno : read_all(file, bytes);
  if (!is_standard_input() && file >= 0) ::close(file);
  if (error != 0) fail("cannot read ", name(), ": ", std::strerror(error), "; give a text file");
  if (bytes.size() > kLargestFile) {
    fail(name(), " is larger than the limit of ", kLargestFile >> 20U, " MiB; shorten it");
  }
  return decode(std::move(bytes), name());
}

std::optional<std::string> TextFile::peek() const {
  if (!is_standard_input()) {
    struct stat status{};
    const bool is_stream =
        ::stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
    return is_stream ? std::nullopt : std::optional(read());
  }
  const off_t start = ::lseek(STDIN_FILENO, 0, SEEK_CUR);
  if (start < 0 || ::isatty(STDIN_FILENO) != 0) return {};
  std::string text = read();
  ::lseek(STDIN_FILENO, start, SEEK_SET);
  return text;
}

}  // namespace trtmc::cli
