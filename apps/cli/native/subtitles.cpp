#include "subtitles.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "console.h"
#include "encoding.h"

namespace trtmc::cli {
namespace {

std::string timestamp(long long ms, bool is_vtt) {
  return join(digits(2, ms / 3'600'000), ":", digits(2, ms / 60'000 % 60), ":",
              digits(2, ms / 1000 % 60), is_vtt ? "." : ",", digits(3, ms % 1000));
}

// A blank line would end the cue, an arrow would start another, and WebVTT has markup.
std::string cue_text(std::string_view text, bool is_vtt) {
  std::string line;
  for (const char letter : trimmed(text)) {
    if (letter == '\n' || letter == '\r') {
      line += ' ';
    } else if (is_vtt && (letter == '&' || letter == '<' || letter == '>')) {
      line += letter == '&' ? "&amp;" : letter == '<' ? "&lt;" : "&gt;";
    } else {
      while (letter == '>' && line.ends_with("--")) line.pop_back();
      line += letter;
    }
  }
  return std::string(trimmed(line));
}

}  // namespace

std::string TranscriptWriter::more(const Transcript& transcript) {
  if (format_ == TranscriptFormat::kText) {
    // Space at the end waits for what follows it.
    const std::string_view text = trimmed(transcript.text);
    return std::string(text.substr(std::min(std::exchange(written_, text.size()), text.size())));
  }
  const bool is_vtt = format_ == TranscriptFormat::kVtt;
  std::string text = !std::exchange(has_started_, true) && is_vtt ? "WEBVTT\n\n" : "";
  for (; written_ < transcript.segments.size(); ++written_) {
    const Segment& segment = transcript.segments[written_];
    const std::string words = cue_text(segment.text, is_vtt);
    if (words.empty()) continue;
    const long long start = std::llround(segment.start * 1000);
    const long long end = std::max(std::llround(segment.end * 1000), start + 1);
    if (!is_vtt) text += join(++cues_, "\n");
    text += join(timestamp(start, is_vtt), " --> ", timestamp(end, is_vtt), "\n", words, "\n\n");
  }
  return text;
}

std::string TranscriptWriter::rest(const Transcript& transcript) {
  return more(transcript) + (format_ == TranscriptFormat::kText ? "\n" : "");
}

}  // namespace trtmc::cli
