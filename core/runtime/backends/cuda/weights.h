#pragma once

#include <memory>
#include <string>

#include "gpu/driver.h"

namespace trtmc::cuda {

/// A section of weights on a GPU. The graphs of one open bundle that name it share one copy.
std::shared_ptr<const Memory> resident_weights(const Bundle& bundle, const std::string& section,
                                               const std::shared_ptr<const Device>& device,
                                               int ordinal);

}  // namespace trtmc::cuda
