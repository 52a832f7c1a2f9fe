#pragma once

#include <memory>
#include <string>

#include "trtmc/engine.h"

namespace trtmc::cuda {

/// A decoder whose cache and sampling are on the GPU.
std::unique_ptr<Decoder> make_decoder(const Bundle& bundle, const std::string& graph,
                                      const LoadOptions& options);

}  // namespace trtmc::cuda
