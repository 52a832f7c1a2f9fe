#include "trtmc/load.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

namespace trtmc {
namespace {

namespace fs = std::filesystem;

// Libraries stay loaded: objects and exceptions made by their code may outlive any model.
template <class T>
const T& entry_point(const fs::path& library, const char* name) {
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = handle != nullptr ? ::dlsym(handle, name) : nullptr;
  if (symbol == nullptr) fail("cannot load ", ::dlerror(), "; build or install it again");
  return *reinterpret_cast<const T* (*)()>(symbol)();
}

// Each entry of TRTMC_FAMILY_PATH is a folder of family folders, each with its library.
fs::path find_family(const Bundle& bundle) {
  const std::string file = "libtrtmc_model_" + bundle.family() + ".so";
  std::vector<fs::path> candidates{library_folder() / file};
  const char* variable = std::getenv("TRTMC_FAMILY_PATH");
  std::istringstream folders(variable != nullptr ? variable : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (!folder.empty()) candidates.push_back(fs::absolute(folder) / bundle.family() / file);
  }
  std::error_code ignored;
  for (const fs::path& candidate : candidates) {
    if (fs::exists(candidate, ignored)) return candidate;
  }
  fail(bundle.path().string(), " needs the family ", bundle.family(), ", and there is no ", file,
       " in ", library_folder().string(),
       " or on TRTMC_FAMILY_PATH; upgrade trtmc, or add the family to that path and compile it");
}

const Backend& find_backend(const std::string& name) {
  const fs::path library = library_folder() / ("libtrtmc_backend_" + name + ".so");
  std::error_code ignored;
  if (name.find('/') != std::string::npos || !fs::exists(library, ignored)) {
    fail("this installation of trtmc has no ", name,
         " backend; see `trtmc doctor`, or build the model with --backend cpu");
  }
  return entry_point<Backend>(library, "trtmc_backend");
}

LoadOptions checked(const LoadOptions& options) {
  if (options.threads < 0 || options.threads > 1024) {
    fail<UsageError>("threads is ", options.threads, "; expected 1 to 1024, or 0 for every core");
  }
  if (options.device < 0) fail<UsageError>("device is ", options.device, "; expected 0 or more");
  if (!(options.cache_share > 0 && options.cache_share <= 1)) {
    fail<UsageError>("cache_share is ", options.cache_share, "; expected above 0, up to 1");
  }
  return options;
}

constexpr char kAnchor = 0;  // any address inside this library

// Read at load, before the program can change its working directory.
const fs::path kLibraryFolder = []() noexcept {  // NOLINT(bugprone-throwing-static-initialization)
  Dl_info info{};
  ::dladdr(&kAnchor, &info);
  std::error_code ignored;
  return fs::weakly_canonical(info.dli_fname, ignored).parent_path();
}();

}  // namespace

std::string_view version() { return TRTMC_VERSION; }

fs::path library_folder() { return kLibraryFolder; }

void require_task(const Bundle& bundle, std::string_view task) {
  if (std::ranges::find(bundle.tasks(), task) != bundle.tasks().end()) return;
  std::string tasks;
  for (const std::string& name : bundle.tasks()) tasks += (tasks.empty() ? "" : ", ") + name;
  fail(bundle.path().string(), " is built for ", tasks, ", not for ", task,
       "; use a model that has that task");
}

fs::path find_library(const char* variable, std::string_view prefix,
                      std::string_view wheel_folder) {
  if (const char* path = std::getenv(variable); path != nullptr && *path != 0) return path;
  const fs::path own = library_folder();
  for (const fs::path& folder : {own, own.parent_path().parent_path() / wheel_folder}) {
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(folder, ignored)) {
      if (entry.path().filename().string().starts_with(prefix)) return entry.path();
    }
  }
  return {};
}

std::shared_ptr<Task> load_model(const Bundle& bundle, const LoadOptions& options) {
  const fs::path library = find_family(bundle);
  const auto& family = entry_point<Family>(library, "trtmc_family");
  if (family.abi != Family::kAbi) {
    fail(library.string(), " was compiled for another version of trtmc; compile it again");
  }
  return family.create(bundle, options);
}

std::unique_ptr<Engine> open_engine(const Bundle& bundle, const std::string& name,
                                    const LoadOptions& options) {
  return find_backend(bundle.backend()).engine(bundle, name, checked(options));
}

std::unique_ptr<Decoder> open_decoder(const Bundle& bundle, const std::string& name,
                                      const LoadOptions& options) {
  return find_backend(bundle.backend()).decoder(bundle, name, checked(options));
}

BackendStatus probe_backend(const std::string& backend, const LoadOptions& options) {
  try {
    return find_backend(backend).probe(checked(options));
  } catch (const Error& error) {
    return {.usable = false, .detail = error.what()};
  }
}

}  // namespace trtmc
