#pragma once

#include <functional>

#include "trtmc/task.h"

namespace trtmc::cli {

/// Prints the answer as it is made, and ends its last line. `cancelled` is asked between steps.
GenerationResult print_answer(TextGeneration& model, const GenerationRequest& request,
                              const std::function<bool()>& cancelled = {});

/// Whether the answer ran into a limit other than the user's own --max-new-tokens.
bool was_cut(const GenerationResult& result, const GenerationOptions& options);

/// What to tell the user about an answer that was cut.
std::string explain_cut(const GenerationResult& result, const GenerationOptions& options,
                        bool is_chat);

}  // namespace trtmc::cli
