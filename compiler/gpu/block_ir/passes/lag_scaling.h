#pragma once

#include "compiler/gpu/block_ir/block_ir.h"

namespace kiln::gpu::block {

/// The part of `lag_products` for asynchronous units.
void lag_scaling(Function& function);

}  // namespace kiln::gpu::block
