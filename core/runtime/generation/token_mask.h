#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "settings.h"

namespace trtmc::generation {

/// A request's bounds, in tokens, the prompt included.
struct Lengths {
  std::size_t prompt = 0;
  std::size_t least = 0;  ///< end tokens are banned while the sequence is shorter
  std::size_t most = 0;
};

/// The tokens that one request may produce next, as `Sequence::allowed` takes them.
class TokenMask {
 public:
  TokenMask(const Settings& settings, std::int32_t vocabulary, const Lengths& lengths)
      : settings_(&settings), vocabulary_(vocabulary), lengths_(lengths) {}

  /// Empty when every token may follow `tokens`. Valid until the next call.
  std::span<const std::uint32_t> after(std::span<const Token> tokens);
  /// The one token that may follow so many, if the settings force one.
  std::optional<Token> forced(std::size_t length) const;

 private:
  void find_banned(std::span<const Token> tokens);
  void set(std::span<const Token> tokens, bool allowed);

  const Settings* settings_;
  std::int32_t vocabulary_;
  Lengths lengths_;
  std::vector<std::uint32_t> bits_;    // all but the suppressed tokens and `applied_`
  std::vector<std::uint32_t> forced_;  // one token
  std::vector<Token> banned_;          // for this step alone
  std::vector<Token> applied_;
};

}  // namespace trtmc::generation
