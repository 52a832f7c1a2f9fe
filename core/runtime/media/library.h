#pragma once

#include <string_view>

namespace trtmc::media {

/// A decoding library, opened at run time and never closed.
class Library {
 public:
  struct Name {
    std::string_view purpose;  ///< for messages, such as "reading images"
    const char* variable;      ///< names the file, in place of the search
    std::string_view prefix;   ///< of the file, beside our own libraries or in `folder`
    std::string_view folder;   ///< the wheel's, in site-packages
    std::string_view package;
    const char* system;  ///< its name on the loader's path
  };

  explicit Library(const Name& name);

  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  void* handle_;
};

}  // namespace trtmc::media
