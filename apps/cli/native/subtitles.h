#pragma once

#include <cstdint>
#include <string>

#include "trtmc/tasks/speech.h"

namespace trtmc::cli {

enum class TranscriptFormat : std::uint8_t { kText, kSrt, kVtt };

/// Writes a transcript piece by piece as it grows.
class TranscriptWriter {
 public:
  explicit TranscriptWriter(TranscriptFormat format) : format_(format) {}

  /// What has been added since the last call.
  std::string more(const Transcript& transcript);
  /// The same, and the end of the file.
  std::string rest(const Transcript& transcript);

 private:
  TranscriptFormat format_;
  bool has_started_ = false;
  std::size_t written_ = 0;  ///< bytes of the text, or segments
  std::size_t cues_ = 0;
};

}  // namespace trtmc::cli
