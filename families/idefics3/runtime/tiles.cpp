#include "tiles.h"

#include <algorithm>

namespace idefics3 {
namespace {

using trtmc::ImageSize;

constexpr std::int32_t kLargestEdge = 4096;

// The longer side becomes `longer`. The other follows, with the processor's own roundings.
template <class Adjust>
ImageSize scaled(ImageSize size, std::int32_t longer, const Adjust& adjust) {
  const double ratio = static_cast<double>(size.width) / size.height;
  const bool wide = size.width >= size.height;
  const auto other = static_cast<std::int32_t>(wide ? longer / ratio : longer * ratio);
  return wide ? ImageSize{longer, adjust(other)} : ImageSize{adjust(other), longer};
}

}  // namespace

std::string Tiling::add(const trtmc::ImageInput& input, std::vector<trtmc::Image>& tiles) const {
  trtmc::Image image = trtmc::read_image(input);
  ImageSize size{image.width, image.height};
  if (longest_edge > 0) {
    size = scaled(size, longest_edge, [](std::int32_t n) { return std::max(n + n % 2, 1); });
    if (std::max(size.width, size.height) > kLargestEdge) {
      size = scaled(size, kLargestEdge, [](std::int32_t n) { return std::max(n, 1); });
    }
    image = trtmc::resize(image, size, filter);
  }
  if (split) {
    const auto whole = [&](std::int32_t n) { return std::max((n + tile - 1) / tile, 1) * tile; };
    size = scaled(size, whole(std::max(size.width, size.height)), whole);
    image = trtmc::resize(image, size, filter);
  }

  const std::string edge = "<fake_token_around_image>";
  std::string marks;
  for (std::int32_t row = 0; row < rows; ++row) marks += kMark;
  std::string text;
  if (split && std::max(size.width, size.height) > tile) {
    for (std::int32_t y = 0; y < size.height / tile; ++y) {
      for (std::int32_t x = 0; x < size.width / tile; ++x) {
        tiles.push_back(trtmc::crop(image, {x * tile, y * tile, {tile, tile}}));
        text += edge + "<row_" + std::to_string(y + 1) + "_col_" + std::to_string(x + 1) + ">";
        text += marks;
      }
      text += '\n';
    }
    text += '\n';
  }
  tiles.push_back(trtmc::resize(image, {tile, tile}, filter));
  return text + edge + "<global-img>" + marks + edge;
}

}  // namespace idefics3
