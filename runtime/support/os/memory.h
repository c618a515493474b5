#pragma once

#include <cstdint>

namespace kiln::os {

/// The machine's memory, capped by the limit of the process's container.
std::uint64_t memory_bytes();

}  // namespace kiln::os
