#include "text_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "encoding.h"
#include "file_reader.h"
#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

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

}  // namespace

std::string TextFile::read() const { return decode(FileReader(path_).rest(kLargestText), name()); }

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
