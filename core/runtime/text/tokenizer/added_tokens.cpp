#include "added_tokens.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "pattern.h"

namespace trtmc::tokenization {
namespace {

bool touches_word(std::string_view text, Range range) {
  std::string_view before = text.substr(0, range.begin);
  const std::string_view after = text.substr(range.end);
  return (!before.empty() && is(Class::kWord, pop_character(before))) ||
         (!after.empty() && is(Class::kWord, first_character(after)));
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::string text;
  std::vector<std::uint16_t> lengths;
  for (const AddedToken& token : tokens_) {
    text += token.match;
    lengths.push_back(static_cast<std::uint16_t>(token.match.size()));
  }
  matches_ = Vocabulary(std::move(text), lengths);
}

std::vector<Subword> AddedTokens::split(std::string_view text) const {
  std::vector<Subword> parts;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto [index, size] = matches_.longest_prefix(text.substr(at));
    if (index == kNoToken) {
      at += utf8::length(text[at]);
      continue;
    }
    const AddedToken& token = tokens_[index];
    Range range{at, at + size};
    at = range.end;
    if (token.inert || (token.single_word && touches_word(text, range))) continue;
    // A token made of whitespace can lie in what the one before it took, before `done`.
    if (token.lstrip) {
      range.begin = std::max(range.begin, done);
      range.begin -= trailing_whitespace(text.substr(done, range.begin - done));
    }
    if (token.rstrip) {
      range.end = std::max(range.end, done);
      range.end += leading_whitespace(text.substr(range.end));
    }
    if (range.begin >= range.end) continue;
    if (done < range.begin) parts.push_back({kNoToken, {done, range.begin}});
    parts.push_back({token.id, range});
    done = range.end;
  }
  if (done < text.size()) parts.push_back({kNoToken, {done, text.size()}});
  return parts;
}

}  // namespace trtmc::tokenization
