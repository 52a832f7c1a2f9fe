#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trtmc/inputs.h"
#include "trtmc/outcome.h"
#include "trtmc/task.h"

namespace trtmc {

struct Segment {
  double start = 0;  ///< seconds
  double end = 0;
  std::string text;
  std::vector<Token> token_ids;
};

struct Transcript {
  std::string text;
  std::string language;  ///< its code, such as "en"
  double duration = 0;   ///< of the audio, in seconds
  std::vector<Segment> segments;
};

struct TranscribeOptions {
  /// A code or an English name. Unset: it is detected at the start of each recording.
  std::optional<std::string> language;
  bool translate = false;  ///< into English
  /// Without them, audio that fits one window is one segment. Longer audio always has them.
  bool timestamps = true;
  /// Limits on each window's tokens, for benchmarks. Unset: the model's.
  std::optional<std::int32_t> min_new_tokens;
  std::optional<std::int32_t> max_new_tokens;
  /// Called after each window with the input's index, its transcript so far, and the seconds done.
  std::function<void(std::size_t, const Transcript&, double)> on_progress;
};

class Transcription : public virtual Task {
 public:
  static constexpr std::string_view kName = "transcription";
  /// A file is read a window at a time, so memory does not grow with its length.
  virtual std::vector<Outcome<Transcript>> transcribe(std::span<const AudioInput> inputs,
                                                      const TranscribeOptions& options = {}) = 0;
};

}  // namespace trtmc
