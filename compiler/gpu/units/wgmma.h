#pragma once

// Products by wgmma, which reads shared memory itself and runs while the warps go on.

#include "compiler/gpu/units/mma.h"

namespace kiln::gpu {

bool wgmma_can_read(const SharedTile& tile, const DotOperand& operand);

/// For a plan that `adds_afterwards`: adds a b to the registers of its accumulator, and waits for it.
Regs group_multiply_apart(Emitter& e, const DotPlan& plan, const DotSource& a, const SharedTile& b, Regs accumulator);

/// Starts adding a b to the variables of the plan's accumulator, or setting them to it, as one group.
void start_group_multiply(Emitter& e, const DotPlan& plan, const DotSource& a, const SharedTile& b,
                          const std::vector<Builder::Variable>& accumulator, bool overwrite);

/// What the wait for that group must list, so that the variables may be read after it.
Regs updated_registers(const DotPlan& plan, const std::vector<Builder::Variable>& accumulator);

}  // namespace kiln::gpu
