#include "item.h"

#include "encoding.h"
#include "trtmc/error.h"

namespace trtmc::cli {

namespace fs = std::filesystem;

Schema media_schema(Kind kind) {
  return {kind, {{"path", "image audio file file_name audio_filepath", true}}};
}

std::string suffix_of(const fs::path& path) { return lowered(path.extension().string()); }

void refuse_url(std::string_view path) {
  const std::size_t scheme = path.find("://");
  if ((scheme != std::string_view::npos && path.find('/') > scheme) ||
      (path.starts_with("data:") && path.find(";base64,") != std::string_view::npos)) {
    fail(excerpt(path, 60), " is a URL, and trtmc reads only files; save it first");
  }
}

std::string resolve_path(const std::string& path, const std::string& list) {
  refuse_url(path);
  if (path.empty() || path.find('\0') != std::string::npos) fail("the path is empty or not text");
  std::error_code ignored;
  const fs::path beside = fs::path(list).parent_path() / path;
  return !fs::exists(path, ignored) && fs::exists(beside, ignored) ? beside.string() : path;
}

}  // namespace trtmc::cli
