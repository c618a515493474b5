#pragma once

#include <variant>

#include "compiler/gpu/lower/emit/tile.h"
#include "compiler/gpu/units/dot_plan.h"

namespace kiln::gpu {

/// In shared memory, and marked as read, or in the operand's `whole_layout`.
using DotSource = std::variant<SharedTile, RegisterTile>;

/// Adds a b to the registers of the plan's accumulator, with any instruction but a warp group's.
Regs multiply(Emitter& e, const DotPlan& plan, const DotSource& a, const DotSource& b, Regs accumulator);

/// The words or `f64`s that one instruction takes for the result at `result`, in the step that starts at `depth`.
Regs operand_fragment(Emitter& e, const DotPlan& plan, const DotOperand& operand, const RegisterTile& source,
                      Element result, int depth);

/// The first register of each instruction's part of the accumulator, less those that hold only padding.
std::vector<int> accumulator_fragments(const DotPlan& plan);

}  // namespace kiln::gpu
