#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "trtmc/bundle.h"
#include "trtmc/engine.h"
#include "trtmc/task.h"

namespace trtmc {

/// TextEncoding, TextEmbedding and the tasks of tasks/text.h, over the bundle's tokenizer and its
/// engine `encoder`.
///
/// The engine takes packed int32 rows (`tokens`, `positions`, `token_types`) and `sequences`. As
/// its tasks need, it gives `hidden_states` [rows, hidden], `embeddings` [sequences, dimensions]
/// and a head's `logits`. For fill-mask, the engine `mask_head` turns hidden states into `logits`.
std::unique_ptr<Task> make_text_encoder(const Bundle& bundle, const LoadOptions& options);

/// A further int32 input of the engine, with a value for each token.
struct TokenInput {
  std::string name;
  /// Given one sequence's tokens, from any thread. An Error that it throws is that input's.
  std::function<std::vector<std::int32_t>(std::span<const Token>)> values;
};

std::unique_ptr<Task> make_text_encoder_with(const Bundle& bundle, const LoadOptions& options,
                                             std::vector<TokenInput> inputs);

}  // namespace trtmc
