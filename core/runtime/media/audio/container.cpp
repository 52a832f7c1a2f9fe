#include "container.h"

#include <algorithm>
#include <array>
#include <utility>

#include "trtmc/error.h"

namespace trtmc::media {
namespace {

constexpr std::int64_t kUnknownLength = 0xFFFF'FFFF;
constexpr int kMostChunks = 1000;

/// Zero where the file has ended.
std::int64_t number(const AudioBytes& bytes, std::int64_t offset, int width, bool big_endian) {
  std::string digits = bytes.peek(offset, width);
  if (!big_endian) std::ranges::reverse(digits);
  std::uint64_t value = 0;
  for (const char digit : digits) value = value << 8U | static_cast<unsigned char>(digit);
  return static_cast<std::int64_t>(value);
}

void check_length(std::int64_t promised, std::int64_t found) {
  if (promised <= found) return;
  fail_incomplete("its header promises " + std::to_string(promised) + " bytes and there are " +
                  std::to_string(found));
}

/// What programs write for a length that they cannot go back to: about 2 GiB, or nearly 4 GiB.
bool is_placeholder(std::int64_t length) {
  return (length >= 0x7F00'0000 - 0x1000 && length <= 0x7F00'0000 + 0x1000) ||
         (length >= 0x7FFF'0000 && length <= 0x8000'0000) || length >= 0xFFFF'0000;
}

/// WAV and AIFF: chunks of a name and a length, one of which holds the samples.
void check_chunks(AudioBytes& bytes, std::string_view samples, bool big_endian) {
  std::int64_t offset = 12;
  for (int chunk = 0; chunk < kMostChunks && offset + 8 <= bytes.size(); ++chunk) {
    const std::int64_t length = number(bytes, offset + 4, 4, big_endian);
    if (bytes.peek(offset, 4) != samples) {
      offset += 8 + length + length % 2;
      continue;
    }
    const std::int64_t rest = bytes.size() - offset - 8;
    // Samples that are truly absent may be followed by other chunks, within a correct total.
    const bool total_is_right = number(bytes, 4, 4, big_endian) + 8 == bytes.size();
    if (!is_placeholder(length) && (length > 0 || total_is_right)) {
      if (rest - length > kUnknownLength) break;
      return check_length(length, rest);
    }
    if (rest >= kUnknownLength) break;
    std::string digits;
    for (int i = 0; i < 4; ++i) digits += static_cast<char>(rest >> 8 * (big_endian ? 3 - i : i));
    return bytes.patch(offset + 4, digits);
  }
  if (bytes.size() > kUnknownLength) {
    fail("it is over 4 GiB, which its header cannot describe; convert it with ",
         "`ffmpeg -ignore_length 1 -i INPUT output.flac`");
  }
}

/// The last page must be whole, and of the first page's stream.
void check_pages(const AudioBytes& bytes) {
  constexpr std::int64_t kHeader = 27;
  constexpr std::int64_t kLongestPage = kHeader + 255 + 255 * 255;
  const std::string tail =
      bytes.peek(std::max<std::int64_t>(bytes.size() - kLongestPage, 0), kLongestPage);
  const std::size_t start = tail.rfind(std::string_view("OggS\0", 5));
  if (start == std::string::npos) fail_incomplete("it does not end with an Ogg page");
  const std::string_view page = std::string_view(tail).substr(start);
  std::size_t length = kHeader;
  if (page.size() >= kHeader) {
    const auto sizes = static_cast<unsigned char>(page[kHeader - 1]);
    length += sizes;
    for (const char size : page.substr(kHeader, sizes)) length += static_cast<unsigned char>(size);
  }
  if (page.size() < length) fail_incomplete("its last Ogg page is cut short");
  if (page.substr(14, 4) != bytes.peek(14, 4)) {
    fail("it holds several Ogg streams, and only one can be read; convert it with ", kConvertAudio);
  }
}

void refuse_other_formats(std::string_view head) {
  using Signature = std::pair<std::string_view, std::string_view>;
  constexpr std::array kSignatures{Signature{"\x1A\x45\xDF\xA3", "WebM or Matroska"},
                                   Signature{"\x30\x26\xB2\x75", "WMA"}, Signature{"#!AMR", "AMR"},
                                   Signature{"\xFF\xF1", "AAC"}, Signature{"\xFF\xF9", "AAC"}};
  std::string_view format = head.find("ftyp") == 4 ? "M4A or MP4" : "";
  for (const auto& [start, name] : kSignatures) {
    if (head.starts_with(start)) format = name;
  }
  if (!format.empty()) {
    fail("it is ", format, ", which is not supported; convert it with ", kConvertAudio);
  }
}

}  // namespace

void check_container(AudioBytes& bytes) {
  if (bytes.size() == 0) fail("it is empty; expected an audio file");
  const std::string head = bytes.peek(0, 16);
  refuse_other_formats(head);
  if (head.starts_with("RIFF")) check_chunks(bytes, "data", false);
  if (head.starts_with("RIFX")) check_chunks(bytes, "data", true);
  if (head.starts_with("FORM")) check_chunks(bytes, "SSND", true);
  if (head.starts_with("OggS")) check_pages(bytes);
  // RF64 and Wave64 state the length of the whole file, and AU that of its samples.
  if (head.starts_with("RF64")) check_length(number(bytes, 20, 8, false), bytes.size() - 8);
  if (head.starts_with("riff")) check_length(number(bytes, 16, 8, false), bytes.size());
  if (head.starts_with(".snd") && !is_placeholder(number(bytes, 8, 4, true))) {
    check_length(number(bytes, 8, 4, true), bytes.size() - number(bytes, 4, 4, true));
  }
}

void fail_incomplete(std::string_view how) {
  fail("it is damaged or cut short (", how, "); copy it again, or keep what is there with ",
       kConvertAudio);
}

}  // namespace trtmc::media
