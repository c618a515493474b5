#pragma once

// Hopper's wgmma, which reads its operands from shared memory through descriptors, and runs while its warps go on.

#include "compiler/gpu/units/mma.h"

namespace kiln::gpu {

extern const MmaEmitter kWgmmaEmitter;

}  // namespace kiln::gpu
