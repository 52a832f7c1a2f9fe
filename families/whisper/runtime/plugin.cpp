// Sequential long-form transcription. Each round decodes one window of several recordings together.

#include <algorithm>
#include <cstring>
#include <list>
#include <nlohmann/json.hpp>

#include "prompt.h"
#include "segments.h"
#include "trtmc/interrupt.h"
#include "trtmc/library_error.h"
#include "trtmc/load.h"
#include "trtmc/media/audio_features.h"
#include "trtmc/text/tokenizer.h"

namespace whisper {
namespace {

using namespace trtmc;

// The model invents words for silence, so it is not given a window whose peak is below -70 dBFS.
constexpr float kSilence = 3.2e-4F;
constexpr std::size_t kMostRecordings = 32;  // open at once
constexpr std::string_view kSpaces = " \t\r\n";

struct Features {
  std::int32_t rate;
  std::int32_t frames;
  media::MelSpectrogram mel;
};

Features read_features(const Bundle& bundle) {
  const auto bytes = bundle.bytes("mel_filters");
  const auto text = bundle.text("features");
  std::vector<float> filters(bytes.size() / sizeof(float));
  if (!filters.empty()) std::memcpy(filters.data(), bytes.data(), filters.size() * sizeof(float));
  try {
    const auto json = nlohmann::json::parse(text);
    Features features{
        json.at("rate"), json.at("frames"), {json.at("fft"), json.at("hop"), filters}};
    if (features.rate >= media::kLowestSampleRate && features.rate <= media::kHighestSampleRate &&
        features.frames > 0 && features.frames * features.mel.bands() <= 1 << 24 &&
        features.frames * features.mel.hop() <= 1 << 24) {
      return features;
    }
  } catch (const nlohmann::json::exception&) {
    bundle.damaged("its features section is not the expected JSON");
  } catch (const Error& error) {
    bundle.damaged(error.what());
  }
  bundle.damaged("its features section has a size that is out of range");
}

std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(kSpaces) + 1);
  return text.erase(0, text.find_first_not_of(kSpaces));
}

void check_lengths(const TranscribeOptions& options) {
  const auto& most = options.max_new_tokens;
  const auto& least = options.min_new_tokens;
  if (most && *most < 1) fail<UsageError>("max_new_tokens is ", *most, "; expected 1 or more");
  if (least && (*least < 0 || *least > most.value_or(*least))) {
    fail<UsageError>("min_new_tokens is ", *least, "; expected 0 to max_new_tokens");
  }
}

struct Recording {
  Recording(std::size_t place, const AudioInput& input, const Features& features)
      : index(place), audio(input, features.rate, features.mel, features.frames) {}

  std::size_t index;
  media::LogMelWindows audio;
  Transcript transcript;
  std::unique_ptr<TextStream> text;
  bool timestamps = true;
  std::int64_t position = 0;  // the window's first frame
  std::int64_t frames = 0;    // and its length
};

class Whisper final : public Transcription {
 public:
  Whisper(const Bundle& bundle, const LoadOptions& options)
      : features_(read_features(bundle)),
        prompts_(bundle),
        generation_(open_generation(bundle, options)) {
    if (bundle.has(Tokenizer::kSection)) tokenizer_.emplace(bundle);
    if (generation_->limits().sequence_length <= static_cast<std::int32_t>(prompts_.size(false))) {
      fail(bundle.path().string(), " has no room for text after its prompt; build it with a ",
           "larger --max-sequence-length");
    }
  }

  std::vector<Outcome<Transcript>> transcribe(std::span<const AudioInput> inputs,
                                              const TranscribeOptions& options) override {
    check_lengths(options);
    const std::string language = prompts_.language(options);
    const Limits& limits = generation_->limits();
    const auto width = std::clamp<std::size_t>(limits.step_sequences, 1, kMostRecordings);
    std::vector<Outcome<Transcript>> results(inputs.size(), Transcript{});
    std::list<Recording> open;  // in the order of `requests`
    for (std::size_t next = 0; next < inputs.size() || !open.empty();) {
      std::vector<PreparedRequest> requests;
      for (auto recording = open.begin();
           recording != open.end() || (next < inputs.size() && open.size() < width);) {
        check_interrupt();
        const std::size_t index = recording == open.end() ? next++ : recording->index;
        std::optional<Array<float>> window;
        try {
          if (recording == open.end()) {
            recording = open.emplace(recording, index, inputs[index], features_);
            begin(*recording, language, options);
          }
          window = next_window(*recording, options.min_new_tokens > 0 ? 0 : kSilence);
        } catch (const LibraryError&) {
          throw;
        } catch (const Error& error) {
          results[index] = error;
          if (recording != open.end()) recording = open.erase(recording);
          continue;
        }
        if (!window) {
          results[index] = finish(*recording, options);
          recording = open.erase(recording);
          continue;
        }
        requests.push_back(prompts_.request(recording->transcript.language, recording->timestamps,
                                            options, limits.sequence_length));
        requests.back().source_features = std::move(*window);
        ++recording;
      }
      if (!requests.empty()) decode(std::move(requests), open, options);
    }
    return results;
  }

 private:
  void begin(Recording& recording, const std::string& language,
             const TranscribeOptions& options) const {
    recording.transcript.language = language;
    recording.transcript.duration = recording.audio.duration();
    recording.timestamps = options.timestamps || recording.audio.frames() > features_.frames;
    if (tokenizer_) recording.text = tokenizer_->stream();
  }

  /// The next window that is not silent.
  static std::optional<Array<float>> next_window(Recording& recording, float least_peak) {
    while (recording.position < recording.audio.frames()) {
      auto window = recording.audio.window(recording.position);
      recording.frames = window.frames;
      if (window.frames == 0) fail("the audio became shorter while it was read; try again");
      if (window.peak >= least_peak) return std::move(window.features);
      recording.position += window.frames;
      check_interrupt();
    }
    return std::nullopt;
  }

  void decode(std::vector<PreparedRequest> requests, std::list<Recording>& recordings,
              const TranscribeOptions& options) const {
    const auto running = generation_->start(std::move(requests));
    while (running->advance()) check_interrupt();
    std::size_t index = 0;
    for (Recording& recording : recordings) {
      accept(recording, running->result(index++).token_ids);
      if (options.on_progress && recording.position < recording.audio.frames()) {
        options.on_progress(recording.index, recording.transcript, seconds(recording, 0));
      }
    }
  }

  void accept(Recording& recording, std::span<const Token> answer) const {
    Transcript& transcript = recording.transcript;
    if (transcript.language.empty()) {
      transcript.language = prompts_.language_of(answer.front());
      answer = answer.subspan(std::min(answer.size(), prompts_.size(recording.timestamps) - 1));
    }
    if (!answer.empty() && answer.back() == prompts_.end())
      answer = answer.first(answer.size() - 1);

    const Cut cut = recording.timestamps
                        ? cut_into_segments(answer, prompts_.first_timestamp(), recording.frames)
                        : Cut{{{0, recording.frames + 1, answer}}, recording.frames};
    for (const auto& [start, end, tokens] : cut.stretches) {
      std::vector<Token> words;
      std::ranges::copy_if(tokens, std::back_inserter(words),
                           [&](Token token) { return token < prompts_.end(); });
      if (recording.timestamps ? words.empty() : tokens.empty()) continue;
      transcript.segments.push_back({seconds(recording, start),
                                     seconds(recording, end),
                                     tokenizer_ ? trimmed(tokenizer_->decode(words)) : "",
                                     {tokens.begin(), tokens.end()}});
      if (!recording.text) continue;
      for (const Token token : words) transcript.text += recording.text->push(token);
      transcript.text.erase(0, transcript.text.find_first_not_of(kSpaces));
    }
    recording.position += cut.advance;
  }

  static Transcript finish(Recording& recording, const TranscribeOptions& options) {
    Transcript& transcript = recording.transcript;
    if (recording.text) transcript.text = trimmed(transcript.text + recording.text->finish());
    if (options.on_progress) options.on_progress(recording.index, transcript, transcript.duration);
    return std::move(transcript);
  }

  /// The time of a frame of the current window.
  double seconds(const Recording& recording, std::int64_t frame) const {
    const auto samples = static_cast<double>((recording.position + frame) * features_.mel.hop());
    return std::min(samples / features_.rate, recording.transcript.duration);
  }

  Features features_;
  Prompts prompts_;
  std::unique_ptr<PreparedGeneration> generation_;
  std::optional<Tokenizer> tokenizer_;
};

std::unique_ptr<Task> create(const Bundle& bundle, const LoadOptions& options) {
  return std::make_unique<Whisper>(bundle, options);
}

}  // namespace
}  // namespace whisper

TRTMC_FAMILY(whisper::create)
