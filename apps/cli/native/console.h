#pragma once

#include <cstdint>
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

/// With four decimals.
std::string decimal(double value);
/// With zeros in front, to make at least `count`.
std::string digits(int count, std::int64_t value);
/// As in "1 file" and "2 files".
std::string counted(std::size_t count, std::string_view noun);

using Row = std::vector<std::string>;
/// Lines whose columns are aligned to the left.
std::string table(const std::vector<Row>& rows);

/// Writes to standard output at once. If its reader has left, the process ends quietly.
void print(std::string_view text);
/// Writes to standard error.
void tell(std::string_view text);
/// One line on standard error, after the program's name.
void note(std::string_view message);

/// In characters; 80 if the file is no terminal.
std::size_t terminal_width(int file);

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

/// A Ctrl-C that arrives while it lives ends the process only afterwards.
class DelayedInterrupt {
 public:
  DelayedInterrupt();
  ~DelayedInterrupt();
  DelayedInterrupt(const DelayedInterrupt&) = delete;
  DelayedInterrupt& operator=(const DelayedInterrupt&) = delete;

 private:
  bool is_outermost_ = false;
};

/// `text` must live until the next call.
void add_to_interrupt_message(const char* text);

}  // namespace trtmc::cli
