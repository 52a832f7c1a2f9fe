#include "progress.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "console.h"

namespace trtmc::cli {

Progress::Progress()
    : is_terminal_(::isatty(STDERR_FILENO) != 0), start_(std::chrono::steady_clock::now()) {}

void Progress::show(const std::string& done, std::optional<double> share) {
  if (!is_terminal_) return;
  constexpr std::size_t kBar = 24;
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  std::string line = join(done, " in ", clock_time(seconds));
  if (share) {
    const double part = std::clamp(*share, 0.0, 1.0);
    std::string bar(static_cast<std::size_t>(part * kBar), '#');
    bar.resize(kBar, '-');
    line = join("[", bar, "] ", static_cast<int>(part * 100), "%  ", line);
    if (part > 0) line += join(", ", clock_time(seconds * (1 - part) / part), " left");
  }
  // A line that wraps could not be drawn over.
  tell(join("\r", line.substr(0, terminal_width(STDERR_FILENO) - 1), "\x1B[K"));
  is_shown_ = true;
}

void Progress::clear() {
  if (std::exchange(is_shown_, false)) tell("\r\x1B[K");
}

std::string clock_time(double seconds) {
  const long long whole = std::llround(seconds);
  return whole < 3600
             ? join(whole / 60, ":", digits(2, whole % 60))
             : join(whole / 3600, ":", digits(2, whole / 60 % 60), ":", digits(2, whole % 60));
}

}  // namespace trtmc::cli
