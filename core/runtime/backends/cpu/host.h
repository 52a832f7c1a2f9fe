#pragma once

#include <cstdint>

namespace trtmc {

/// The physical cores that this process may run on, capped by its container's CPU quota.
int usable_cores();

/// The bytes that this process could still take, within its container's limit.
std::int64_t available_memory();

}  // namespace trtmc
