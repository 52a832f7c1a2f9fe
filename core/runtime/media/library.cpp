#include "library.h"

#include <dlfcn.h>

#include "trtmc/library_error.h"
#include "trtmc/load.h"

namespace trtmc::media {

Library::Library(const Name& name) {
  const auto path = find_library(name.variable, name.prefix, name.folder);
  handle_ = ::dlopen(path.empty() ? name.system : path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) {
    fail<LibraryError>(name.purpose, " needs ", name.prefix, " (", ::dlerror(),
                       "); run `pip install ", name.package, "`, or set ", name.variable,
                       " to the library's path");
  }
}

void* Library::symbol(const char* name) const {
  void* found = ::dlsym(handle_, name);
  if (found == nullptr)
    fail<LibraryError>(::dlerror(), "; install a later version of that library");
  return found;
}

}  // namespace trtmc::media
