#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "trtmc/inputs.h"

// Audio as one channel at a model's rate, a block at a time. docs/audio.md has the formats.

namespace trtmc::media {

inline constexpr std::int32_t kLowestSampleRate = 1'000;
inline constexpr std::int32_t kHighestSampleRate = 768'000;
inline constexpr std::int32_t kMostAudioChannels = 64;
inline constexpr std::int32_t kMostAudioHours = 100;

/// Changes the rate with a Kaiser-windowed sinc. It adds no delay, n samples give
/// ceil(n * to / from), and how the input is divided into pieces does not matter.
class Resampler {
 public:
  Resampler(std::int32_t from, std::int32_t to);
  /// Appends the samples that are settled.
  void push(std::span<const float> samples, std::vector<float>& output);
  /// Appends the rest, as if silence followed.
  void finish(std::vector<float>& output);

 private:
  std::int64_t up_;
  std::int64_t down_;
  std::int64_t taps_;
  std::int64_t phases_;
  std::vector<float> kernel_;   // [phases + 1, taps]
  std::vector<float> pending_;  // from the first tap of the next output
  std::int64_t fraction_ = 0;   // of the next output's time, in 1 / up of an input sample
};

/// Mixes a recording's channels and resamples it. Every error names the file.
class AudioReader {
 public:
  /// `input` must outlive the reader.
  AudioReader(const AudioInput& input, std::int32_t sample_rate);
  ~AudioReader();

  /// Appends the next block, and says whether there may be more.
  bool read(std::vector<float>& samples);
  void rewind();
  /// How much of the recording has been read.
  double seconds() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace trtmc::media
