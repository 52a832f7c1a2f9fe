#pragma once

#include "trtmc/task.h"

namespace trtmc::cli {

/// Throws if they do not suit the model, whatever the prompt.
void try_options(TextGeneration& model, const GenerationOptions& options);

/// Answers each line of the terminal until Ctrl-D. With `is_chat` the lines are the turns of one
/// conversation; otherwise each is continued on its own.
void converse(TextGeneration& model, const GenerationOptions& options, bool is_chat);

}  // namespace trtmc::cli
