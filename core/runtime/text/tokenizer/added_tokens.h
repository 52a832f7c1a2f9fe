#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model.h"
#include "vocabulary.h"

namespace trtmc::tokenization {

/// A token that is cut out of the text before the model sees it.
struct AddedToken {
  Token id = kNoToken;
  std::string match;
  /// Not where it touches a word.
  bool single_word = false;
  /// It takes the whitespace on that side with it.
  bool lstrip = false;
  bool rstrip = false;
  /// Its text is left to the model, and no other added token is looked for inside it.
  bool inert = false;
};

class AddedTokens {
 public:
  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  /// The tokens in valid text, leftmost and then longest, and the text between them as `kNoToken`.
  /// No part is empty.
  std::vector<Subword> split(std::string_view text) const;

 private:
  std::vector<AddedToken> tokens_;
  Vocabulary matches_;  // numbered as tokens_
};

}  // namespace trtmc::tokenization
