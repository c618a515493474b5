#pragma once

// Blackwell's tcgen05: one thread starts products of operands in shared memory, into an accumulator in tensor memory.

#include "compiler/gpu/units/mma.h"

namespace kiln::gpu {

inline constexpr int kTensorMemoryColumns = 512;

extern const MmaEmitter kTcgen05Emitter;

/// That a product takes, for its accumulator and its scales.
int tensor_memory_columns(const DotPlan& plan);

/// For every thread of the block to run.
TensorMemory allocate_tensor_memory(Emitter& e, int columns);
/// For the consumers to run.
void free_tensor_memory(Emitter& e, const TensorMemory& memory);

}  // namespace kiln::gpu
