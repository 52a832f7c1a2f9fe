#include "tensorrt/library.h"

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <vector>

#include "trtmc/error.h"
#include "trtmc/load.h"

namespace trtmc::tensorrt {
namespace {

namespace fs = std::filesystem;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Beside our own libraries, in the wheel beside ours, under TENSORRT_ROOT, or on the loader's path.
std::string find_library(const LibraryName& name, int major) {
  if (std::string path = environment(name.variable); !path.empty()) return path;
  std::string file = std::string(name.stem) + ".so." + std::to_string(major);
  const fs::path own = library_folder();
  std::vector<fs::path> folders{own, own.parent_path().parent_path() / name.folder};
  std::istringstream roots(environment("TENSORRT_ROOT"));
  for (std::string root; std::getline(roots, root, ':');) {
    if (!root.empty()) folders.push_back(fs::path(root) / "lib");
  }
  for (const fs::path& folder : folders) {
    if (std::error_code ignored; fs::exists(folder / file, ignored)) return folder / file;
  }
  return file;
}

}  // namespace

Library::Library(const LibraryName& name, int major, int minor) : path_(find_library(name, major)) {
  handle_ = ::dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) {
    fail("the library cannot be loaded (", ::dlerror(), "); run `pip install '", name.package,
         "==", major, ".*'`, or set ", name.variable, " to the library's path");
  }
  std::vector<int> found;
  for (const char* part : {"getInferLibMajorVersion", "getInferLibMinorVersion",
                           "getInferLibPatchVersion", "getInferLibBuildVersion"}) {
    found.push_back(reinterpret_cast<std::int32_t (*)()>(symbol(part))());
    version_ += (version_.empty() ? "" : ".") + std::to_string(found.back());
  }
  if (found[0] != major || found[1] < minor) {
    fail(path_, " is version ", version_, " while trtmc was compiled for ", major, ".", minor,
         "; install trtmc again with TENSORRT_ROOT naming that version's headers");
  }
}

void* Library::symbol(const char* name) const {
  void* found = ::dlsym(handle_, name);
  if (found == nullptr) fail(path_, " has no ", name, "; name TensorRT's own library");
  return found;
}

}  // namespace trtmc::tensorrt
