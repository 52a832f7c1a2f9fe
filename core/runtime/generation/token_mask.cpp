#include "token_mask.h"

#include <algorithm>

namespace trtmc::generation {

void TokenMask::find_banned(std::span<const Token> tokens) {
  const Settings& settings = *settings_;
  const auto ban = [&](std::span<const Token> more) {
    banned_.insert(banned_.end(), more.begin(), more.end());
  };
  // Bans the last token of `phrase` if the sequence ends with the rest of it.
  const auto ban_phrase = [&](std::span<const Token> phrase) {
    const auto head = phrase.first(phrase.size() - 1);
    if (head.size() <= tokens.size() && std::ranges::equal(head, tokens.last(head.size()))) {
      banned_.push_back(phrase.back());
    }
  };

  banned_.clear();
  if (tokens.size() < lengths_.least) ban(settings.end_tokens);
  const bool first_is_forced = settings.forced_first_token && lengths_.prompt == 1;
  if (tokens.size() == lengths_.prompt + (first_is_forced ? 1 : 0)) {
    ban(settings.begin_suppress_tokens);
  }
  for (const auto& word : settings.bad_words) ban_phrase(word);
  if (const auto size = static_cast<std::size_t>(settings.no_repeat_ngram_size); size > 0) {
    for (std::size_t i = 0; i + size <= tokens.size(); ++i) ban_phrase(tokens.subspan(i, size));
  }
}

void TokenMask::set(std::span<const Token> tokens, bool allowed) {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary_) continue;
    const std::uint32_t bit = 1U << (token % 32);
    std::uint32_t& word = bits_[token / 32];
    word = allowed ? word | bit : word & ~bit;
  }
}

std::optional<Token> TokenMask::forced(std::size_t length) const {
  if (length + 1 == lengths_.most && settings_->forced_last_token) {
    return settings_->forced_last_token;
  }
  return length == 1 ? settings_->forced_first_token : std::nullopt;
}

std::span<const std::uint32_t> TokenMask::after(std::span<const Token> tokens) {
  const std::size_t words = (static_cast<std::size_t>(vocabulary_) + 31) / 32;
  if (const auto token = forced(tokens.size())) {
    forced_.assign(words, 0);
    forced_.at(*token / 32) = 1U << (*token % 32);
    return forced_;
  }

  find_banned(tokens);
  if (banned_.empty() && settings_->suppress_tokens.empty()) return {};
  if (bits_.empty() || banned_ != applied_) {
    bits_.resize(words, ~0U);
    set(applied_, true);
    set(settings_->suppress_tokens, false);
    set(banned_, false);
    applied_.swap(banned_);
  }
  return bits_;
}

}  // namespace trtmc::generation
