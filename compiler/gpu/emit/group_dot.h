#pragma once

// Products by wgmma, which reads shared memory itself and runs while the warps go on.

#include "compiler/gpu/emit/dot.h"

namespace kiln::gpu {

bool wgmma_can_read(const SharedTile& tile, const DotOperand& operand);

/// Starts adding a b to the variables of the plan's accumulator, as one group. b must be in shared memory.
void start_group_multiply(Emitter& e, const DotPlan& plan, const DotSource& a, const SharedTile& b,
                          const std::vector<Builder::Variable>& accumulator);

/// Waits for every group, after which the variables may be read.
void finish_group_multiply(Emitter& e, const DotPlan& plan, const std::vector<Builder::Variable>& accumulator);

}  // namespace kiln::gpu
