#include "vocabulary.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "../utf8.h"
#include "trtmc/error.h"

namespace trtmc::tokenization {

Vocabulary::Vocabulary(std::string text, std::span<const std::uint16_t> lengths)
    : text_(std::move(text)), starts_{0}, slots_(std::bit_ceil(2 * lengths.size() + 1), kNoToken) {
  if (std::accumulate(lengths.begin(), lengths.end(), std::size_t{0}) != text_.size()) {
    fail("the lengths of the tokens do not add up to their text");
  }
  starts_.reserve(lengths.size() + 1);
  for (const std::uint16_t length : lengths) {
    const auto id = static_cast<Token>(size());
    starts_.push_back(starts_.back() + length);
    const std::string_view entry = (*this)[id];
    if (entry.empty()) continue;
    if (!utf8::is_valid(entry)) fail("token ", id, " is not UTF-8");
    slots_[slot(entry)] = id;
    std::uint16_t& longest = longest_[static_cast<unsigned char>(entry[0])];
    longest = std::max(longest, length);
  }
}

std::size_t Vocabulary::slot(std::string_view text) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t at = std::hash<std::string_view>{}(text)&mask;
  while (slots_[at] != kNoToken && (*this)[slots_[at]] != text) at = (at + 1) & mask;
  return at;
}

Vocabulary::Match Vocabulary::longest_prefix(std::string_view text, std::size_t shortest) const {
  if (text.empty()) return {};
  for (std::size_t size = std::min(text.size(), longest(text[0])); size > shortest; --size) {
    if (size < text.size() && utf8::is_continuation(text[size])) continue;
    if (const Token id = find(text.substr(0, size)); id != kNoToken) return {id, size};
  }
  return {};
}

}  // namespace trtmc::tokenization
