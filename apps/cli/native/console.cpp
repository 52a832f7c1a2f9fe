#include "console.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <iomanip>

#include "encoding.h"
#include "trtmc/error.h"

namespace trtmc::cli {
namespace {

constexpr int kSignalled = 128;  // shells report a signal as this plus its number

enum class Interrupt { kEnds, kHeld, kArrived, kEnding };
std::atomic<Interrupt> interrupt_state = Interrupt::kEnds;
std::atomic<const char*> last_words = "";

// Gives 0 or the error's number. Safe in a signal handler.
int write_all(int file, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(file, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {  // the parent left the file non-blocking
      pollfd wanted{.fd = file, .events = POLLOUT};
      ::poll(&wanted, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

[[noreturn]] void end_interrupted() {
  if (::isatty(STDERR_FILENO) != 0) tell("\n");
  tell("trtmc: interrupted");
  tell(last_words.load());
  tell("\n");
  ::_exit(kSignalled + SIGINT);
}

// It may run on any thread.
void on_interrupt(int /*number*/) {
  Interrupt state = interrupt_state;
  const auto next = [&] {
    return state == Interrupt::kHeld ? Interrupt::kArrived : Interrupt::kEnding;
  };
  while (!interrupt_state.compare_exchange_weak(state, next())) {
  }
  if (state != Interrupt::kHeld) end_interrupted();
}

void on_lost_mapping(int /*number*/) {
  tell("trtmc: the bundle or a library was overwritten or lost while in use; run it again\n");
  ::_exit(1);
}

void set_handler(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigaction(number, &action, nullptr);
}

}  // namespace

std::string table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], character_count(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += row[i];
      if (i + 1 < row.size()) text.append(widths[i] + 2 - character_count(row[i]), ' ');
    }
    text += '\n';
  }
  return text;
}

void print(std::string_view text) {
  const int error = write_all(STDOUT_FILENO, text);
  if (error == EPIPE) ::_exit(kSignalled + SIGPIPE);
  if (error != 0) {
    fail("cannot write to standard output: ", std::strerror(error),
         error == ENOSPC ? "; free some space, or" : ";", " send the output elsewhere");
  }
}

void tell(std::string_view text) { write_all(STDERR_FILENO, text); }

void note(std::string_view message) { tell(join("trtmc: ", message, "\n")); }

void handle_signals() {
  set_handler(SIGPIPE, SIG_IGN);
  set_handler(SIGXFSZ, SIG_IGN);
  set_handler(SIGBUS, on_lost_mapping);
  struct sigaction inherited{};
  ::sigaction(SIGINT, nullptr, &inherited);
  // A shell starts background jobs with it ignored, so that Ctrl-C spares them.
  if (inherited.sa_handler != SIG_IGN) set_handler(SIGINT, on_interrupt);
}

HeldInterrupt::HeldInterrupt() { interrupt_state = Interrupt::kHeld; }
HeldInterrupt::~HeldInterrupt() { interrupt_state = Interrupt::kEnds; }
bool HeldInterrupt::arrived() const { return interrupt_state == Interrupt::kArrived; }

DelayedInterrupt::DelayedInterrupt() {
  Interrupt state = Interrupt::kEnds;
  is_outermost_ = interrupt_state.compare_exchange_strong(state, Interrupt::kHeld);
  if (state != Interrupt::kEnding) return;
  for (;;) ::pause();  // another thread is ending the process
}

DelayedInterrupt::~DelayedInterrupt() {
  if (is_outermost_ && interrupt_state.exchange(Interrupt::kEnds) == Interrupt::kArrived) {
    end_interrupted();
  }
}

void add_to_interrupt_message(const char* text) { last_words = text; }

std::size_t terminal_width(int file) {
  winsize size{};
  return ::ioctl(file, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string decimal(double value) { return join(std::fixed, std::setprecision(4), value); }

std::string digits(int count, std::int64_t value) {
  return join(std::setfill('0'), std::setw(count), value);
}

std::string counted(std::size_t count, std::string_view noun) {
  return join(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace trtmc::cli
