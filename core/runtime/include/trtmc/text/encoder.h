#pragma once

#include <memory>

#include "trtmc/bundle.h"
#include "trtmc/engine.h"
#include "trtmc/task.h"

namespace trtmc {

/// TextEncoding and TextEmbedding over the bundle's tokenizer and its engine `encoder`.
///
/// The engine takes packed int32 rows (`tokens`, `positions`, `token_types`) and `sequences`, and
/// gives `hidden_states` [rows, hidden] and, for embedding, `embeddings` [sequences, dimensions].
std::unique_ptr<Task> make_text_encoder(const Bundle& bundle, const LoadOptions& options);

}  // namespace trtmc
