#pragma once

#include <cstddef>
#include <string>

namespace trtmc::generation {

/// The JSON array `messages` with each content as a list of parts, `images` of them images.
std::string with_image_parts(const std::string& messages, std::size_t images);

}  // namespace trtmc::generation
