#pragma once

#include "syntax.h"

namespace trtmc::jinja {

/// Renders a template's block. `variables` hide the global functions.
Text interpret(const Node& block, const Dict& variables);

}  // namespace trtmc::jinja
