#pragma once

#include <string>
#include <string_view>

namespace trtmc::media {

struct ImageFormat {
  std::string_view name;
  const char* loader;  ///< in libvips; null for a format that is not read
};

/// This many bytes at the start of a file tell its format.
inline constexpr std::size_t kSignatureBytes = 16;

/// Throws unless it is one that is read. libvips never chooses a loader itself.
ImageFormat image_format(std::string_view bytes, const std::string& name);

/// Gives the first frame's transparent pixels their palette's colour, as other formats keep theirs.
void make_gif_opaque(std::string& bytes);

}  // namespace trtmc::media
