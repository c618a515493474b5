#pragma once

// Hopper's wgmma, which reads its operands from shared memory through descriptors, and runs while its warps go on.

#include "compiler/gpu/units/mma.h"

namespace kiln::gpu {

extern const MmaEmitter kWgmmaEmitter;

// tcgen05 reads the same layouts.
bool has_descriptor(const layout::SharedLayout& layout, const DotOperand& operand);
inst::MatrixDescriptor descriptor_at(const SharedTile& tile, const DotOperand& operand, int k, int position);

}  // namespace kiln::gpu
