// Each line of standard input is a file to decode and a file for its pixels. After them may come
// a filter, a width and a height to resize to, and the left, top, width and height to keep.
// It prints "ok" and the size, or "error" and the message. Any other exception is a crash.

#include <fstream>
#include <iostream>
#include <sstream>

#include "trtmc/error.h"
#include "trtmc/media/image.h"

int main() {  // NOLINT(bugprone-exception-escape)
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::filesystem::path input;
    std::filesystem::path output;
    std::string filter;
    trtmc::ImageSize size;
    trtmc::ImageWindow kept;
    words >> input >> output >> filter >> size.width >> size.height;
    words >> kept.left >> kept.top >> kept.size.width >> kept.size.height;
    try {
      trtmc::Image image = trtmc::read_image(input);
      if (words) image = trtmc::resize(image, size, trtmc::filter_named(filter), kept);
      std::ofstream(output, std::ios::binary)
          .write(reinterpret_cast<const char*>(image.pixels.data()), std::ssize(image.pixels));
      std::cout << "ok " << image.width << ' ' << image.height << '\n';
    } catch (const trtmc::Error& error) {
      std::cout << "error " << error.what() << '\n';
    }
  }
}
