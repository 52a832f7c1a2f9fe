#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace trtmc::cli {

/// A line on standard error that is drawn over itself, if that is a terminal.
class Progress {
 public:
  Progress();
  ~Progress() { clear(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// `done` says what is finished, and `share` how much of all that is, if it is known.
  void show(const std::string& done, std::optional<double> share);
  /// Before anything else is written to the terminal.
  void clear();

 private:
  bool is_terminal_;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point start_;
};

/// As in 1:05 or 2:01:05.
std::string clock_time(double seconds);

}  // namespace trtmc::cli
