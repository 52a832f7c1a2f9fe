#include "image/vips.h"

#include "trtmc/library_error.h"

namespace trtmc::media {

Vips::Vips()
    : library({"reading images", "TRTMC_VIPS", "libvips", "pyvips_binary.libs", "pyvips-binary",
               "libvips.so.42"}) {
  const auto bind = [&]<class Function>(Function*& function, const char* name) {
    function = library.function<Function>(name);
  };
  bind(width, "vips_image_get_width");
  bind(height, "vips_image_get_height");
  bind(bands, "vips_image_get_bands");
  bind(format, "vips_image_get_format");
  bind(interpretation, "vips_image_get_interpretation");
  bind(orientation, "vips_image_get_orientation");
  bind(field_type, "vips_image_get_typeof");
  bind(blob, "vips_image_get_blob");
  bind(new_region, "vips_region_new");
  bind(fetch, "vips_region_fetch");
  bind(take_errors, "vips_error_buffer_copy");
  bind(release, "g_object_unref");
  bind(free, "g_free");

  // Its warnings would go to stderr without the name of the file.
  using Handler = void(const char*, int, const char*, void*);
  constexpr int kWarnings = 1 << 4;
  library.function<unsigned(const char*, int, Handler*, void*)>("g_log_set_handler")(
      "VIPS", kWarnings, [](const char*, int, const char*, void*) {}, nullptr);
  if (library.function<int(const char*)>("vips_init")("trtmc") != 0) {
    fail<LibraryError>("libvips did not start; run `pip install --force-reinstall pyvips-binary`");
  }
  // A cached loader would outlive the bytes that it borrows.
  library.function<void(int)>("vips_cache_set_max")(0);
}

const Vips& vips() {
  static const Vips instance;
  return instance;
}

}  // namespace trtmc::media
