#pragma once

// Privatised atomics: a block gathers its updates of a small table in shared memory, and then updates each entry once.

#include "compiler/gpu/lower/emit/global_memory.h"

namespace kiln::gpu {

/// `update_global`, for a window with one gather and otherwise points. If the gather's axis turns out to be longer than
/// `entries`, the updates go straight to global memory.
void update_privatized(Emitter& e, const TensorWindow& window, AtomicOp op, const Regs& values, int entries);

}  // namespace kiln::gpu
