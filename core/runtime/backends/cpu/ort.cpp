#include "cpu/ort.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <utility>

#include "trtmc/error.h"
#include "trtmc/load.h"

namespace trtmc::ort {
namespace {

namespace fs = std::filesystem;

struct ApiBase {
  void* const* (*api)(std::uint32_t);
  const char* (*version)();
};

const ApiBase& base() {
  static const ApiBase* const loaded = [] {
    ::setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    const fs::path path =
        find_library("TRTMC_ONNXRUNTIME", "libonnxruntime.so", "onnxruntime/capi");
    if (path.empty()) {
      fail("the cpu backend needs libonnxruntime, and there is none beside ",
           library_folder().string(),
           "; run `pip install onnxruntime`, or set TRTMC_ONNXRUNTIME to the library's path");
    }
    void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = library != nullptr ? ::dlsym(library, "OrtGetApiBase") : nullptr;
    if (entry == nullptr) fail("cannot load ONNX Runtime: ", ::dlerror());
    const ApiBase* found = reinterpret_cast<const ApiBase* (*)()>(entry)();
    char* rest = nullptr;
    const long major = std::strtol(found->version(), &rest, 10);
    const long minor = *rest == '.' ? std::strtol(rest + 1, nullptr, 10) : 0;
    if (std::pair(major, minor) < std::pair(1L, 30L)) {
      fail(path.string(), " is ONNX Runtime ", found->version(), "; install 1.30 or later");
    }
    return found;
  }();
  return *loaded;
}

}  // namespace

void* const* table() {
  static void* const* const functions = base().api(kApiVersion);
  return functions;
}

std::string version() { return base().version(); }

void check(Status* status) {
  if (status == nullptr) return;
  const OwnedStatus owned(status);
  fail("ONNX Runtime failed: ", GetErrorMessage(status));
}

}  // namespace trtmc::ort
