#pragma once

#include <sstream>
#include <string>
#include <string_view>
#include <vector>

// Standard output, standard error and signals.

namespace trtmc::cli {

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

using Row = std::vector<std::string>;
/// Lines whose columns are aligned to the left.
std::string table(const std::vector<Row>& rows);

/// Writes to standard output at once. If its reader has left, the process ends quietly.
void print(std::string_view text);
/// Writes to standard error.
void tell(std::string_view text);
/// One line on standard error, after the program's name.
void note(std::string_view message);

/// Makes Ctrl-C end the process with one message, and failed writes errors instead of signals.
void handle_signals();

/// While it lives, a first Ctrl-C is only recorded.
class HeldInterrupt {
 public:
  HeldInterrupt();
  ~HeldInterrupt();
  HeldInterrupt(const HeldInterrupt&) = delete;
  HeldInterrupt& operator=(const HeldInterrupt&) = delete;

  bool arrived() const;
};

}  // namespace trtmc::cli
