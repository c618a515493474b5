#pragma once

#include "compiler/gpu/block_ir/block_ir.h"

namespace kiln::gpu::block {

/// Checks a function that is ready to be lowered. Throws `InternalError`.
void verify(const Function& function);

}  // namespace kiln::gpu::block
