#pragma once

#include <sstream>
#include <stdexcept>

namespace trtmc {

/// Any failure. The message says what was found, what was expected and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option outside its range, or options that exclude each other.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// Throws `Kind` with the parts joined into one message.
template <class Kind = Error, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Kind(message.str());
}

}  // namespace trtmc
