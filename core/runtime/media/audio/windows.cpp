#include <algorithm>
#include <cmath>
#include <limits>

#include "trtmc/error.h"
#include "trtmc/interrupt.h"
#include "trtmc/media/audio_features.h"

namespace trtmc::media {
namespace {

constexpr std::int64_t kBlockSamples = 8 * MelSpectrogram::kLongestFft;
// A recording of up to this many windows is kept from the first pass, and not read again.
constexpr std::int64_t kKeptWindows = 10;
constexpr float kRange = 8;

}  // namespace

LogMelWindows::LogMelWindows(const AudioInput& input, std::int32_t sample_rate,
                             const MelSpectrogram& mel, std::int64_t window_frames)
    : reader_(input, sample_rate), mel_(&mel), window_frames_(window_frames) {
  if (window_frames * mel.hop() < mel.fft()) {
    fail("a window of ", window_frames, " frames is shorter than the FFT");
  }
  float most = std::numeric_limits<float>::lowest();
  while (!pass_.finished) {
    check_interrupt();
    for (const float value : advance()) most = std::max(most, value);
    if (pass_.end > kKeptWindows * window_frames) drop_before(pass_.end);
  }
  floor_ = most - kRange;
  duration_ = reader_.seconds();
  frames_ = std::min(pass_.end, (pass_.samples + mel.hop() - 1) / mel.hop());
  if (pass_.first > 0) {
    reader_.rewind();
    pass_ = {};
  }
}

LogMelWindows::Window LogMelWindows::window(std::int64_t first) {
  if (first < pass_.first) fail("frame ", first, " has been passed; windows only move forward");
  drop_before(first);
  while (!pass_.finished && pass_.end < first + window_frames_) {
    advance();
    drop_before(first);
  }
  const std::int64_t bands = mel_->bands();
  Window result{.features = {{window_frames_, bands}, std::vector<float>(window_frames_ * bands)},
                .frames = std::min(window_frames_, pass_.end - pass_.first)};
  for (std::int64_t i = 0; i < result.frames * bands; ++i) {
    result.features.values[i] = (std::max(pass_.frames[i], floor_) + 4) / 4;
  }
  for (std::int64_t i = 0; i < result.frames; ++i) {
    result.peak = std::max(result.peak, pass_.peaks[i]);
  }
  return result;
}

std::span<const float> LogMelWindows::advance() {
  const std::int64_t fft = mel_->fft();
  const std::int64_t hop = mel_->hop();
  std::vector<float>& pending = pass_.pending;
  const std::int64_t held = std::ssize(pending);
  while (!pass_.finished && std::ssize(pending) < kBlockSamples) {
    pass_.finished = !reader_.read(pending);
  }
  pass_.samples += std::ssize(pending) - held;

  const std::int64_t padding =
      pass_.finished ? std::max<std::int64_t>(window_frames_ * hop - pass_.samples, 0) : 0;
  pending.resize(pending.size() + padding);
  if (pass_.end == 0) {
    const std::vector<float> mirrored(pending.rend() - fft / 2 - 1, pending.rend() - 1);
    pending.insert(pending.begin(), mirrored.begin(), mirrored.end());
  }
  std::int64_t count = (pass_.samples + padding) / hop - pass_.end;
  if (pass_.finished) {
    for (auto i = std::ssize(pending) - 2; std::ssize(pending) < (count - 1) * hop + fft; --i) {
      pending.push_back(pending[i]);
    }
  } else {
    count = std::min(count, (std::ssize(pending) - fft) / hop + 1);
  }

  pass_.frames.resize(pass_.frames.size() + count * mel_->bands());
  const auto added = std::span(pass_.frames).last(count * mel_->bands());
  mel_->compute(pending, added);
  for (std::int64_t frame = 0; frame < count; ++frame) {
    float peak = 0;
    for (const float sample : std::span(pending).subspan(fft / 2 + frame * hop, hop)) {
      peak = std::max(peak, std::abs(sample));
    }
    pass_.peaks.push_back(peak);
  }
  pending.erase(pending.begin(), pending.begin() + count * hop);
  pass_.end += count;
  return added;
}

void LogMelWindows::drop_before(std::int64_t frame) {
  const std::int64_t count = std::min(frame, pass_.end) - pass_.first;
  pass_.frames.erase(pass_.frames.begin(), pass_.frames.begin() + count * mel_->bands());
  pass_.peaks.erase(pass_.peaks.begin(), pass_.peaks.begin() + count);
  pass_.first += count;
}

}  // namespace trtmc::media
