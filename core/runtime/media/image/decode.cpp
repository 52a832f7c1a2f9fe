#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <system_error>

#include "image/formats.h"
#include "image/vips.h"
#include "trtmc/error.h"
#include "trtmc/media/image.h"

namespace trtmc {
namespace media {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{1} << 30;
constexpr int kStripRows = 16;

using Owned = std::unique_ptr<void, void (*)(void*)>;

void check_size(std::int64_t width, std::int64_t height, const std::string& name) {
  if (width < 1 || height < 1)
    fail(name, " is ", width, " x ", height, "; expected a pixel or more");
  if (std::max(width, height) > kMaxImageSide || width * height > kMaxImagePixels) {
    fail(name, " is ", width, " x ", height, " pixels; the limit is ", kMaxImagePixels,
         " in all and ", kMaxImageSide, " on a side, so make it smaller");
  }
}

std::string read_file(const std::filesystem::path& path, const std::string& name) {
  const auto failed = [&] {
    const std::string reason = std::generic_category().message(errno);
    fail("cannot read ", name, ": ", reason);
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file) failed();
  std::string bytes;
  const auto read = [&](std::size_t count) {
    const std::size_t start = bytes.size();
    bytes.resize(start + count);
    bytes.resize(start + std::fread(&bytes[start], 1, count, file.get()));
    if (std::ferror(file.get()) != 0) failed();
    return bytes.size() == start + count;
  };
  bool more = read(kSignatureBytes);
  image_format(bytes, name);
  std::error_code unknown;  // a pipe has no size
  const std::size_t size = std::filesystem::file_size(path, unknown);
  for (std::size_t next = unknown ? 1 << 16 : size + 1; more; next = bytes.size()) {
    if (next > kMaxFileBytes) fail(name, " is larger than the limit of 1 GiB; make it smaller");
    more = read(next);
  }
  return bytes;
}

// 16-bit samples keep their high byte, and alpha is dropped.
template <class Sample>
void to_rgb(const Sample* in, std::size_t pixels, int bands, bool cmyk, std::uint8_t* out) {
  const auto level = [&](int band) -> unsigned { return in[band] >> (8 * (sizeof(Sample) - 1)); };
  if (sizeof(Sample) == 1 && bands == 3) {
    std::memcpy(out, in, 3 * pixels);
  } else if (cmyk) {
    for (; pixels > 0; --pixels, in += bands) {
      const unsigned light = 255 - level(3);
      for (int band = 0; band < 3; ++band) *out++ = light - (level(band) * light + 127) / 255;
    }
  } else {
    const int step = bands < 3 ? 0 : 1;
    for (; pixels > 0; --pixels, in += bands, out += 3) {
      out[0] = level(0);
      out[1] = level(step);
      out[2] = level(2 * step);
    }
  }
}

// From EXIF, else from XMP: 1 is upright.
int orientation_of(const void* image) {
  const Vips& v = vips();
  const void* data = nullptr;
  std::size_t size = 0;
  if (v.orientation(image) != 1 || v.field_type(image, "exif-ifd0-Orientation") != 0 ||
      v.field_type(image, "xmp-data") == 0 || v.blob(image, "xmp-data", &data, &size) != 0) {
    return v.orientation(image);
  }
  const std::string_view xmp(static_cast<const char*>(data), size);
  for (const std::string_view key : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const std::size_t at = xmp.find(key);
    if (at != xmp.npos && at + key.size() < size) return xmp[at + key.size()] - '0';
  }
  return 1;
}

Image upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  // Where a step right and a step down in the result go in the source, in bytes.
  const std::ptrdiff_t row = std::ptrdiff_t{3} * image.width;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  std::ptrdiff_t right = from_right ? -3 : 3;
  std::ptrdiff_t down = from_bottom ? -row : row;
  const std::uint8_t* corner = image.pixels.data() + (from_right ? row - 3 : 0) +
                               (from_bottom ? row * (image.height - 1) : 0);
  Image result{image.width, image.height, std::vector<std::uint8_t>(image.pixels.size())};
  if (orientation >= 5) {
    std::swap(right, down);
    std::swap(result.width, result.height);
  }
  constexpr std::ptrdiff_t kBand = 64;  // columns at a time, so that a turn stays in the cache
  for (std::ptrdiff_t left = 0; left < result.width; left += kBand) {
    const std::ptrdiff_t end = std::min<std::ptrdiff_t>(left + kBand, result.width);
    for (std::ptrdiff_t y = 0; y < result.height; ++y) {
      std::uint8_t* out = &result.pixels[3 * y * result.width];
      for (std::ptrdiff_t x = left; x < end; ++x) {
        std::memcpy(out + 3 * x, corner + (y * down + x * right), 3);
      }
    }
  }
  return result;
}

// Empty if libvips fails. The rows are pulled on this thread, so libvips starts none of its own.
std::optional<Image> load(std::string_view bytes, const ImageFormat& format, int fail_on,
                          const std::string& name) {
  const Vips& v = vips();
  void* opened = nullptr;
  if (v.library.function<Vips::Loader>(format.loader)(bytes.data(), bytes.size(), &opened, "access",
                                                      Vips::kSequentialAccess, "fail_on", fail_on,
                                                      nullptr) != 0) {
    return {};
  }
  const Owned source(opened, v.release);
  Image image{v.width(opened), v.height(opened)};
  check_size(image.width, image.height, name);
  const int bands = v.bands(opened);
  const int space = v.interpretation(opened);
  const bool cmyk = space == Vips::kCmyk;
  const bool wide = v.format(opened) == Vips::kShorts;
  const bool gray = space == Vips::kGray || space == Vips::kGray16;
  const bool rgb = space == Vips::kSrgb || space == Vips::kRgb || space == Vips::kRgb16;
  const int colours = cmyk ? 4 : rgb ? 3 : 1;
  if (!(gray || rgb || cmyk) || bands < colours || bands > colours + 1 ||
      (!wide && v.format(opened) != Vips::kBytes)) {
    fail(name, " is a ", format.name, " file whose pixels are not gray, RGB or CMYK in unsigned ",
         "samples of up to 16 bits; convert it to RGB");
  }

  const Owned region(v.new_region(opened), v.release);
  if (!region) return {};
  // Pages are touched only as rows arrive, so a file that claims a large size costs nothing.
  image.pixels.reserve(std::size_t{3} * image.width * image.height);
  for (int top = 0; top < image.height;) {
    // libvips looks for warnings before it reads, so the last row is asked for alone.
    const int rows = std::clamp(image.height - top - 1, 1, kStripRows);
    std::size_t size = 0;
    const Owned strip(v.fetch(region.get(), 0, top, image.width, rows, &size), v.free);
    const std::size_t pixels = static_cast<std::size_t>(image.width) * rows;
    if (!strip || size != pixels * bands * (wide ? 2 : 1)) return {};
    image.pixels.resize(image.pixels.size() + 3 * pixels);
    std::uint8_t* out = &image.pixels[image.pixels.size() - 3 * pixels];
    if (wide) {
      to_rgb(static_cast<const std::uint16_t*>(strip.get()), pixels, bands, cmyk, out);
    } else {
      to_rgb(static_cast<const std::uint8_t*>(strip.get()), pixels, bands, cmyk, out);
    }
    top += rows;
  }
  return upright(std::move(image), orientation_of(opened));
}

std::string take_errors() {
  const Owned text(vips().take_errors(), vips().free);
  return text ? static_cast<const char*>(text.get()) : "";
}

// Whether libjpeg's warning is about a file's framing, as cameras and editors commonly cause.
bool is_harmless(std::string_view warning) {
  const auto says = [&](std::string_view text) { return warning.find(text) != warning.npos; };
  for (char restart = '0'; restart <= '7'; ++restart) {
    if (says(std::string("before marker 0xd") + restart)) return false;  // among the pixels
  }
  return says("extraneous bytes before marker") || says("Invalid SOS parameters") ||
         says("unknown JFIF revision") || says("Unknown Adobe color transform");
}

Image decode(std::string_view bytes, const std::string& name) {
  const ImageFormat format = image_format(bytes, name);
  std::string opaque;
  if (format.name == "GIF") {
    make_gif_opaque(opaque = bytes);
    bytes = opaque;
  }
  // libvips keeps all threads' messages in one place, so they are read only while none decodes.
  static std::shared_mutex messages;
  const bool is_jpeg = format.name == "JPEG";
  {
    const std::shared_lock lock(messages);
    // libjpeg only warns of damaged data, and goes on with made-up pixels.
    const int fail_on = is_jpeg || format.name == "GIF" ? Vips::kFailOnWarning : Vips::kFailOnError;
    if (auto image = load(bytes, format, fail_on, name)) return std::move(*image);
  }
  if (is_jpeg) {
    const std::unique_lock lock(messages);
    take_errors();
    auto image = load(bytes, format, Vips::kFailOnError, name);
    if (image && is_harmless(take_errors())) return std::move(*image);
  }
  fail(name, " is a ", format.name, " file that is damaged, cut short or of a kind that cannot be ",
       "decoded; download or save it again");
}

}  // namespace
}  // namespace media

std::string image_name(const ImageInput& input) {
  if (const auto* path = std::get_if<std::filesystem::path>(&input)) return path->string();
  const auto* file = std::get_if<FileBytes>(&input);
  return file != nullptr && !file->name.empty() ? file->name : "the image";
}

Image read_image(const ImageInput& input) {
  const std::string name = image_name(input);
  if (const auto* path = std::get_if<std::filesystem::path>(&input)) {
    return media::decode(media::read_file(*path, name), name);
  }
  if (const auto* file = std::get_if<FileBytes>(&input)) return media::decode(file->bytes, name);
  const auto* owned = std::get_if<Image>(&input);
  const ImageView image = owned != nullptr ? ImageView::of(*owned) : std::get<ImageView>(input);
  media::check_size(image.width, image.height, name);
  const std::size_t expected = std::size_t{3} * image.width * image.height;
  if (image.pixels.size() != expected) {
    fail("the image has ", image.pixels.size(), " bytes; expected ", expected, " for ", image.width,
         " x ", image.height, " RGB pixels");
  }
  return {image.width, image.height, {image.pixels.begin(), image.pixels.end()}};
}

}  // namespace trtmc
