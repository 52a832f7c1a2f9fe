#pragma once

#include "arguments.h"

namespace trtmc::cli {

inline constexpr Flag kJsonFlag{"--json", "", "print one JSON object"};

Command run_command();
Command tokenize_command();
Command embed_command();
Command encode_command();
Command inspect_command();

}  // namespace trtmc::cli
