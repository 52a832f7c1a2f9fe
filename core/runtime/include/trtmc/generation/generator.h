#pragma once

#include <memory>

#include "trtmc/bundle.h"
#include "trtmc/engine.h"
#include "trtmc/task.h"

namespace trtmc {

/// TextGeneration over the bundle's tokenizer, its chat template and its engine `decoder`.
std::unique_ptr<Task> make_text_generator(const Bundle& bundle, const LoadOptions& options);

}  // namespace trtmc
