#pragma once

#include <memory>

#include "trtmc/bundle.h"
#include "trtmc/engine.h"
#include "trtmc/task.h"

namespace trtmc {

/// TextGeneration over the bundle's tokenizer, its chat template and its engine `decoder`. If the
/// decoder has a context graph, that encoder reads the prompt.
std::unique_ptr<Task> make_text_generator(const Bundle& bundle, const LoadOptions& options);

/// The same over a decoder that the caller opened.
std::unique_ptr<Task> text_generator_over(const Bundle& bundle, std::unique_ptr<Decoder> decoder,
                                          const LoadOptions& options = {});

}  // namespace trtmc
