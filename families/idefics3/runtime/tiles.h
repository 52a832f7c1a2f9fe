#pragma once

#include <string>
#include <vector>

#include "trtmc/media/image.h"

namespace idefics3 {

inline constexpr std::string_view kMark = "<image>";

struct Tiling {
  std::int32_t longest_edge = 0;  ///< 0 leaves an image its size
  std::int32_t tile = 0;
  bool split = false;
  trtmc::Filter filter = trtmc::Filter::kLanczos;
  std::int32_t rows = 0;  ///< of the prompt, for each tile

  /// Appends an image's tiles, and gives the text that takes the place of its mark.
  std::string add(const trtmc::ImageInput& input, std::vector<trtmc::Image>& tiles) const;
};

}  // namespace idefics3
