#pragma once

#include <string_view>

#include "bytes.h"

namespace trtmc::media {

inline constexpr std::string_view kConvertAudio = "`ffmpeg -i INPUT output.wav`";

/// libsndfile gives part of a file that was cut short or joined, or none of one that a pipe wrote,
/// and reports no error. This refuses the first two, and fills in the length of the last.
void check_container(AudioBytes& bytes);

/// Throws the error for a file that has lost audio.
[[noreturn]] void fail_incomplete(std::string_view how);

}  // namespace trtmc::media
