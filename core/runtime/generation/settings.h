#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trtmc/bundle.h"
#include "trtmc/tensor.h"

namespace trtmc::generation {

/// When beam search ends, once it has `num_beams` finished sequences.
enum class EarlyStopping : std::uint8_t {
  kUnlikely,  ///< when the best running beam would not beat them at its present length
  kAtOnce,
  kNever,  ///< when it could not beat them at any length
};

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

  std::optional<Token> start_token;        ///< what an encoder-decoder's output follows
  std::optional<std::int32_t> max_length;  ///< of an encoder-decoder's output, its prompt included

  std::int32_t num_beams = 1;
  float length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::kUnlikely;
  bool renormalize = false;  ///< beams' scores are normalised again after bans and penalties
};

Settings read_settings(const Bundle& bundle);

}  // namespace trtmc::generation
