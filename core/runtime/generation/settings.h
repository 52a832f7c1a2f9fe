#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trtmc/bundle.h"
#include "trtmc/tensor.h"

namespace trtmc::generation {

/// The bundle's `generation` section. Its token lists may name ids outside the vocabulary.
struct Settings {
  std::vector<Token> end_tokens;
  std::vector<Token> suppress_tokens;
  std::vector<Token> begin_suppress_tokens;  ///< only as the first new token
  std::optional<Token> forced_first_token;   ///< after a prompt of one token
  std::optional<Token> forced_last_token;    ///< where the length limit ends a request
  float repetition_penalty = 1;
  std::int32_t min_length = 0;                 ///< the prompt included
  std::optional<std::int32_t> min_new_tokens;  ///< overrides `min_length`
  std::int32_t no_repeat_ngram_size = 0;
  std::vector<std::vector<Token>> bad_words;  ///< none is empty
  std::vector<std::string> stop;              ///< none is empty
};

Settings read_settings(const Bundle& bundle);

}  // namespace trtmc::generation
