#pragma once

#include <string>
#include <utility>
#include <variant>

#include "trtmc/error.h"

namespace trtmc {

/// What became of one input of a batch. An input that cannot be used does not stop the others.
template <class T>
class Outcome {
 public:
  Outcome(T value) : state_(std::move(value)) {}
  Outcome(Error error) : state_(std::move(error)) {}

  bool ok() const { return state_.index() == 0; }
  /// Why it failed, with the file's name if it has one; empty if it did not.
  std::string error() const { return ok() ? "" : std::get<Error>(state_).what(); }

  /// Throws the input's error if it has one.
  const T& value() const& {
    check();
    return std::get<T>(state_);
  }
  T value() && {
    check();
    return std::get<T>(std::move(state_));
  }

 private:
  void check() const {
    if (!ok()) throw Error(std::get<Error>(state_));
  }

  std::variant<T, Error> state_;
};

}  // namespace trtmc
