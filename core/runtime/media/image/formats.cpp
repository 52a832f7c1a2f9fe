#include "image/formats.h"

#include <algorithm>
#include <array>

#include "trtmc/error.h"

namespace trtmc::media {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  ImageFormat format;
};

constexpr ImageFormat kTiff{"TIFF", "vips_tiffload_buffer"};
constexpr std::array<Signature, 12> kSignatures{{
    {0, "\xFF\xD8\xFF", {"JPEG", "vips_jpegload_buffer"}},
    {0, "\x89PNG\r\n\x1A\n", {"PNG", "vips_pngload_buffer"}},
    {8, "WEBP", {"WebP", "vips_webpload_buffer"}},
    {0, "GIF8", {"GIF", "vips_gifload_buffer"}},
    {0, "II*\0"sv, kTiff},
    {0, "MM\0*"sv, kTiff},
    {0, "II+\0"sv, kTiff},
    {0, "BM", {"a BMP file", nullptr}},
    {4, "ftyp", {"a HEIC, AVIF or video file", nullptr}},
    {0, "%PDF", {"a PDF file", nullptr}},
    {0, "<", {"an SVG, HTML or other markup file", nullptr}},
    {0, "version https://", {"a Git LFS pointer", nullptr}},
}};

}  // namespace

ImageFormat image_format(std::string_view bytes, const std::string& name) {
  const auto* found = std::ranges::find_if(kSignatures, [&](const Signature& signature) {
    return bytes.substr(std::min(signature.offset, bytes.size())).starts_with(signature.bytes);
  });
  if (found != kSignatures.end() && found->format.loader != nullptr) return found->format;
  std::string_view kind = bytes.empty() ? "empty" : "not in a known image format";
  if (found != kSignatures.end()) kind = found->format.name;
  fail(name, " is ", kind, "; expected a JPEG, PNG, WebP, GIF or TIFF image");
}

void make_gif_opaque(std::string& bytes) {
  const auto byte = [&](std::size_t at) -> unsigned {
    return at < bytes.size() ? static_cast<unsigned char>(bytes[at]) : 0;
  };
  // After the header and the palette come extensions: '!', a label, and blocks up to an empty one.
  std::size_t at = 13 + ((byte(10) & 0x80) != 0 ? 6U << (byte(10) & 7) : 0);
  while (byte(at) == '!') {
    const bool is_control = byte(at + 1) == 0xF9;
    if (is_control && at + 3 < bytes.size()) bytes[at + 3] = static_cast<char>(byte(at + 3) & ~1U);
    at += 2;
    while (byte(at) != 0) at += 1 + byte(at);
    ++at;
  }
}

}  // namespace trtmc::media
