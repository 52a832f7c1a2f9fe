#pragma once

#include "trtmc/error.h"

namespace trtmc {

/// A decoding library is missing or unusable. No input is at fault, so it fails the whole call.
class LibraryError : public Error {
 public:
  using Error::Error;
};

}  // namespace trtmc
