#pragma once

// Operands that are loaded as bytes and widened on their way into a product, such as the keys of an f8 cache.

#include "compiler/gpu/plan/plan.h"

namespace kiln::gpu {

/// The load that an operand of `op` is widened from, if threads are to read its bytes as the fragments want them.
const ir::Op* load_widened_in_place(const Analysis& analysis, const ir::Op& op, const DotPlan& dot, MmaOperand side);

/// Renumbers the product's axes, so that each thread reads those bytes in whole words.
void suit_narrow_operands(const Analysis& analysis, const ir::Op& op, PlannedDot& dot);

}  // namespace kiln::gpu
