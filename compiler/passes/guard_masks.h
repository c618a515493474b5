#pragma once

// In a loop of products, a mask on a large result costs as much as the arithmetic on it, and only the last trip has any
// padding. So the mask goes behind a branch that all threads take alike:
//
//     s = where(iota(64) < n, s, -inf)    becomes    if n < 64 { s = where(iota(64) < n, s, -inf) }
//
// A mask of 0 on an exponential becomes one of -inf on its operand.

#include "compiler/ir/ir.h"

namespace kiln {

void guard_masks(ir::Kernel& kernel);

}  // namespace kiln
