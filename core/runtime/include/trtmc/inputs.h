#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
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

/// Pixels that the caller keeps until the call, or the generation, has ended.
struct ImageView {
  std::int32_t width = 0;
  std::int32_t height = 0;
  std::span<const std::uint8_t> pixels;  ///< [height, width, 3], RGB

  static ImageView of(const Image& image) { return {image.width, image.height, image.pixels}; }
};

struct Audio {
  std::int32_t sample_rate = 0;
  std::vector<float> samples;  ///< one channel, from -1 to 1
};

using ImageInput = std::variant<std::filesystem::path, FileBytes, Image, ImageView>;
using AudioInput = std::variant<std::filesystem::path, FileBytes, Audio>;

}  // namespace trtmc
