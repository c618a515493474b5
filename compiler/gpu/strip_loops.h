#pragma once

// What is done to the loops that `strip_mine` has made. Each file opens with what its pass does.

#include "compiler/ir/ir.h"
#include "runtime/abi/variant.h"

namespace kiln::gpu {

void rematerialize_after_strips(ir::Kernel& kernel, const Variant& variant);
void unswitch_strips(ir::Kernel& kernel);

}  // namespace kiln::gpu
