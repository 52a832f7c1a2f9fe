#pragma once

#include <cstddef>

#include "library.h"

// The few functions of libvips that decoding takes. Its wheel has no headers.

namespace trtmc::media {

struct Vips {
  // The values of libvips' enums.
  static constexpr int kSequentialAccess = 1;
  static constexpr int kFailOnError = 2;
  static constexpr int kFailOnWarning = 3;
  static constexpr int kBytes = 0;
  static constexpr int kShorts = 2;
  static constexpr int kGray = 1;
  static constexpr int kCmyk = 15;
  static constexpr int kRgb = 17;
  static constexpr int kSrgb = 22;
  static constexpr int kRgb16 = 25;
  static constexpr int kGray16 = 26;

  /// Its options follow as pairs of a name and a value, up to a null name.
  using Loader = int(const void* bytes, std::size_t size, void** image, ...);
  using Property = int(const void* image);

  Vips();

  Library library;
  Property* width = nullptr;
  Property* height = nullptr;
  Property* bands = nullptr;
  Property* format = nullptr;
  Property* interpretation = nullptr;
  Property* orientation = nullptr;
  std::size_t (*field_type)(const void* image, const char* name) = nullptr;  ///< 0 if it is absent
  int (*blob)(const void* image, const char* name, const void** bytes, std::size_t* size) = nullptr;
  void* (*new_region)(void* image) = nullptr;
  void* (*fetch)(void* region, int left, int top, int width, int height,
                 std::size_t* size) = nullptr;
  char* (*take_errors)() = nullptr;  ///< those of every thread, which it clears
  void (*release)(void* object) = nullptr;
  void (*free)(void* memory) = nullptr;
};

/// Opens the library on first use.
const Vips& vips();

}  // namespace trtmc::media
