#include <algorithm>
#include <cmath>
#include <optional>

#include "container.h"
#include "sound_file.h"
#include "trtmc/error.h"
#include "trtmc/library_error.h"
#include "trtmc/media/audio.h"

namespace trtmc::media {
namespace {

// Float recordings may go somewhat over full scale; integers that were never scaled go far over.
constexpr float kLoudestSample = 100;

/// Puts the input's name before any error of `work`.
template <class Work>
auto naming(const AudioInput& input, const Work& work) {
  try {
    return work();
  } catch (const LibraryError&) {
    throw;
  } catch (const Error& error) {
    std::string name;
    if (const auto* path = std::get_if<std::filesystem::path>(&input)) name = path->string();
    if (const auto* file = std::get_if<FileBytes>(&input)) name = file->name;
    fail("cannot read ", name.empty() ? "the audio" : name, ": ", error.what());
  }
}

}  // namespace

struct AudioReader::State {
  const AudioInput* input;
  std::int32_t wanted_rate;
  std::optional<AudioBytes> bytes;
  std::optional<SoundFile> file;
  std::optional<Resampler> resampler;  // until the end
  std::int32_t rate = 0;
  std::int64_t position = 0;

  void start() {
    const auto* audio = std::get_if<Audio>(input);
    if (audio == nullptr) file.emplace(*bytes);
    rate = audio ? audio->sample_rate : file->sample_rate();
    resampler.emplace(rate, wanted_rate);
    check_duration(audio ? std::ssize(audio->samples) : file->frames());
    position = 0;
  }

  void check_duration(std::int64_t samples) const {
    if (samples > std::int64_t{kMostAudioHours} * 3600 * rate) {
      fail("it lasts over ", kMostAudioHours, " hours, which is the limit; split it");
    }
  }

  std::span<const float> next_block() {
    if (file) return file->read();
    const auto rest = std::span(std::get<Audio>(*input).samples).subspan(position);
    return rest.first(std::min<std::size_t>(rest.size(), SoundFile::kBlockFrames));
  }

  bool read(std::vector<float>& samples) {
    if (!resampler) return false;
    const auto block = next_block();
    if (block.empty()) {
      if (position == 0) fail("it has no samples; expected a recording");
      resampler->finish(samples);
      resampler.reset();
      return false;
    }
    const auto bad =
        std::ranges::find_if_not(block, [](float x) { return std::abs(x) <= kLoudestSample; });
    if (bad != block.end()) {
      fail("sample ", position + (bad - block.begin()), " is ", *bad,
           "; expected numbers from -1 to 1",
           std::isfinite(*bad) ? ", so divide integers by their full scale" : "");
    }
    position += std::ssize(block);
    check_duration(position);
    resampler->push(block, samples);
    return true;
  }
};

AudioReader::AudioReader(const AudioInput& input, std::int32_t sample_rate)
    : state_(std::make_unique<State>()) {
  state_->input = &input;
  state_->wanted_rate = sample_rate;
  naming(input, [&] {
    auto& bytes = state_->bytes;
    if (const auto* path = std::get_if<std::filesystem::path>(&input)) bytes.emplace(*path);
    if (const auto* file = std::get_if<FileBytes>(&input)) {
      bytes.emplace(std::string_view(file->bytes));
    }
    if (bytes) check_container(*bytes);
    state_->start();
  });
}

AudioReader::~AudioReader() = default;

bool AudioReader::read(std::vector<float>& samples) {
  return naming(*state_->input, [&] { return state_->read(samples); });
}

void AudioReader::rewind() {
  naming(*state_->input, [&] { state_->start(); });
}

double AudioReader::seconds() const { return static_cast<double>(state_->position) / state_->rate; }

}  // namespace trtmc::media
