// Usage: tokenizer_driver TEXT... < SECTIONS
// Each section comes after its length (u32). It is loaded and used, and gets one line of output:
// "ok" or "error". Any exception but trtmc::Error, or a broken promise of the API, ends the run.

#include <cstdint>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "trtmc/error.h"
#include "trtmc/text/tokenizer.h"

namespace {

using trtmc::Token;

void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(promise);
}

/// nlohmann's writer throws on anything else.
void require_utf8(const std::string& text) {
  require(!nlohmann::json(text).dump().empty(), "UTF-8");
}

void decode(const trtmc::Tokenizer& tokenizer, std::span<const Token> ids, bool skip) {
  const std::string whole = tokenizer.decode(ids, skip);
  for (const std::size_t prefix : {std::size_t{0}, ids.size() / 2}) {
    const auto stream = tokenizer.stream(ids.first(prefix), skip);
    std::string joined;
    for (const Token id : ids.subspan(prefix)) {
      const std::string piece = stream->push(id);
      require_utf8(piece);
      joined += piece;
    }
    joined += stream->finish();
    require_utf8(joined);
    require(prefix == 0 ? whole == joined : whole.ends_with(joined), "pieces join to the text");
  }
}

void use(const trtmc::Tokenizer& tokenizer, std::span<char*> texts, std::mt19937& random) {
  std::vector<Token> ids{-1, INT32_MIN, INT32_MAX};
  for (int i = 0; i < 40; ++i) ids.push_back(static_cast<Token>(random() % (tokenizer.size() + 2)));
  decode(tokenizer, ids, true);

  for (const std::string_view text : texts) {
    const trtmc::Encoding encoding = tokenizer.encode(text);
    const std::size_t count = encoding.ids.size();
    require(encoding.offsets.size() == count && encoding.type_ids.size() == count &&
                encoding.sequence_ids.size() == count,
            "one of everything for each token");
    for (const Token id : encoding.ids) {
      require(id >= 0 && static_cast<std::size_t>(id) < tokenizer.size(), "ids below the size");
    }
    for (const auto [begin, end] : encoding.offsets) {
      require(0 <= begin && begin <= end && static_cast<std::size_t>(end) <= text.size(),
              "offsets in the text");
    }
    decode(tokenizer, encoding.ids, false);
  }
  require(tokenizer.encode_pair(texts.front(), texts.back(), {.max_length = 9}).ids.size() <= 9,
          "at most max_length tokens");
}

}  // namespace

int main(int count, char** arguments) {
  std::uint32_t size = 0;
  while (std::cin.read(reinterpret_cast<char*>(&size), sizeof size)) {
    std::vector<char> section(size);  // of the exact size, so that ASan sees a read past it
    std::cin.read(section.data(), size);
    std::mt19937 random(size);
    try {
      const trtmc::Tokenizer tokenizer(std::string_view(section.data(), size));
      section = std::vector<char>();
      use(tokenizer, {arguments + 1, arguments + count}, random);
      std::cout << "ok\n";
    } catch (const trtmc::Error& error) {
      require_utf8(error.what());
      std::cout << "error\n";
    }
    std::cout.flush();
  }
}
