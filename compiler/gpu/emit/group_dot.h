#pragma once

// Products by wgmma, which reads shared memory itself and runs while the warps go on.

#include "compiler/gpu/emit/dot.h"

namespace kiln::gpu {

bool wgmma_can_read(const SharedTile& tile, const DotOperand& operand);

/// Adds a b to the registers of the plan's accumulator, and waits for it. b must be in shared memory.
Regs group_multiply(Emitter& e, const DotPlan& plan, const DotSource& a, const SharedTile& b, Regs accumulator);

/// Starts adding a b to the variables of the plan's accumulator, as one group. b must be in shared memory.
void start_group_multiply(Emitter& e, const DotPlan& plan, const DotSource& a, const SharedTile& b,
                          const std::vector<Builder::Variable>& accumulator);

/// Waits for every group, after which the variables may be read.
void finish_group_multiply(Emitter& e, const DotPlan& plan, const std::vector<Builder::Variable>& accumulator);

}  // namespace kiln::gpu
