// Opens each bundle whose path is a line of standard input, and prints one line for it: "ok" and
// what it holds, or "error" and the message. Any other exception is a crash.

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <sstream>
#include <string>

#include "trtmc/bundle.h"
#include "trtmc/error.h"

namespace {

std::string describe(const trtmc::Bundle& bundle) {
  std::ostringstream line;
  line << bundle.format() << ' ' << bundle.family() << ' ' << bundle.backend();
  for (const std::string& task : bundle.tasks()) line << ' ' << task;
  for (const trtmc::Section& section : bundle.sections()) {
    std::uint64_t sum = 0;
    for (const std::byte byte : bundle.bytes(section.name)) sum += std::to_integer<unsigned>(byte);
    line << ' ' << section.name << ':' << section.offset << ':' << section.length << ':' << sum;
  }
  return line.str();
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  for (std::string path; std::getline(std::cin, path);) {
    try {
      const std::string description = describe(trtmc::Bundle(path));
      std::cout << "ok " << description << '\n';
    } catch (const trtmc::Error& error) {
      std::cout << "error " << error.what() << '\n';
    }
  }
}
