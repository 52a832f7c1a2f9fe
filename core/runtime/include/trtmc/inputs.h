#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

// Images and audio as tasks take them: a file, a file's contents, or values.

namespace trtmc {

struct FileBytes {
  std::string bytes;
  std::string name;  ///< for messages; may be empty
};

struct Image {
  std::int32_t width = 0;
  std::int32_t height = 0;
  std::vector<std::uint8_t> pixels;  ///< [height, width, 3], RGB
};

struct Audio {
  std::int32_t sample_rate = 0;
  std::vector<float> samples;  ///< one channel, from -1 to 1
};

using ImageInput = std::variant<std::filesystem::path, FileBytes, Image>;
using AudioInput = std::variant<std::filesystem::path, FileBytes, Audio>;

}  // namespace trtmc
