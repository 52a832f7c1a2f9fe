#pragma once

#include <string>

namespace trtmc::tensorrt {

/// Where a product's library may be.
struct LibraryName {
  const char* variable;  ///< in the environment, which may name the file
  const char* stem;      ///< of the file, before `.so.<major>`
  const char* folder;    ///< of its wheel
  const char* package;   ///< on PyPI
};

/// A product's library, opened at run time and never closed.
class Library {
 public:
  /// Ours was compiled with the headers of `major.minor`, and works with that or a later minor.
  Library(const LibraryName& name, int major, int minor);

  /// As major.minor.patch.build.
  const std::string& version() const { return version_; }
  void* symbol(const char* name) const;

 private:
  void* handle_ = nullptr;
  std::string path_;
  std::string version_;
};

}  // namespace trtmc::tensorrt
