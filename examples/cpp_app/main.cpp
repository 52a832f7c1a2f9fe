// Answers one prompt, and prints the text as it is generated.

#include <trtmc/load.h>

#include <exception>
#include <iostream>
#include <string>
#include <string_view>

int main(int count, char** words) {
  if (count != 3) {
    std::cerr << "usage: cpp_app BUNDLE PROMPT\n";
    return 2;
  }
  try {
    const auto model = trtmc::load<trtmc::TextGeneration>(words[1]);
    model->generate(std::string(words[2]), {.max_new_tokens = 64}, [](std::string_view text) {
      return static_cast<bool>(std::cout << text << std::flush);  // false would cancel
    });
    std::cout << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "cpp_app: " << error.what() << '\n';
    return 1;
  }
}
