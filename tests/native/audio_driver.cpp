// Writes float32 values to standard output, or an error to standard error with status 1.
//   samples path|bytes RATE FILE...    each recording as one channel at RATE
//   survives RATE FILE...              for each, its number of samples, or -1 if it was refused
//   resample FROM TO PIECE FILE        raw floats, pushed PIECE at a time
//   windows FILE FILTERS FFT FRAMES FIRST...   for each window its frames, its peak and its values

#include <algorithm>
#include <fstream>
#include <iostream>
#include <sstream>

#include "trtmc/error.h"
#include "trtmc/media/audio_features.h"

namespace {

using namespace trtmc;
using Arguments = std::span<const std::string>;

std::string contents(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

std::vector<float> floats(const std::string& path) {
  const std::string bytes = contents(path);
  std::vector<float> values(bytes.size() / sizeof(float));
  std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
  return values;
}

void write(const std::vector<float>& values) {
  std::cout.write(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

std::vector<float> read_all(const AudioInput& input, int rate) {
  media::AudioReader reader(input, rate);
  std::vector<float> samples;
  while (reader.read(samples)) {
  }
  return samples;
}

void samples(Arguments given) {
  for (const std::string& path : given.subspan(2)) {
    const AudioInput input = given[0] == "path" ? AudioInput(std::filesystem::path(path))
                                                : AudioInput(FileBytes{contents(path), path});
    write(read_all(input, std::stoi(given[1])));
  }
}

void survives(Arguments given) {
  for (const std::string& path : given.subspan(1)) {
    try {
      const auto count = read_all(FileBytes{contents(path)}, std::stoi(given[0])).size();
      write({static_cast<float>(count)});
    } catch (const Error&) {
      write({-1});
    }
  }
}

void resample(Arguments given) {
  media::Resampler resampler(std::stoi(given[0]), std::stoi(given[1]));
  const std::vector<float> input = floats(given[3]);
  std::vector<float> output;
  for (std::span rest(input); !rest.empty();) {
    const std::size_t count = std::min(std::stoul(given[2]), rest.size());
    resampler.push(rest.first(count), output);
    rest = rest.subspan(count);
  }
  resampler.finish(output);
  write(output);
}

void windows(Arguments given) {
  const AudioInput input = std::filesystem::path(given[0]);
  const media::MelSpectrogram mel(std::stoi(given[2]), 160, floats(given[1]));
  media::LogMelWindows recording(input, 16000, mel, std::stoi(given[3]));
  for (const std::string& first : given.subspan(4)) {
    const auto window = recording.window(std::stoi(first));
    write({static_cast<float>(window.frames), window.peak});
    write(window.features.values);
  }
}

}  // namespace

int main(int count, char** values) {
  const std::vector<std::string> all(values + 1, values + count);
  const Arguments given = Arguments(all).subspan(1);
  try {
    if (all[0] == "samples") samples(given);
    if (all[0] == "survives") survives(given);
    if (all[0] == "resample") resample(given);
    if (all[0] == "windows") windows(given);
  } catch (const Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
