#pragma once

// The registers and the shared memory that a plan is likely to take, before there is any code.

#include "compiler/gpu/plan/plan.h"
#include "compiler/gpu/schedule/demands.h"

namespace kiln::gpu {

/// For each thread's tiles and addresses.
int estimate_registers(const Plan& plan, const Demands& demands);
/// With those that hold tiles on their way from memory.
int estimate_peak_registers(const Plan& plan, const Demands& demands, const Target& target);

/// Of one stage of every pipeline that is in use at once.
int stage_bytes(const Plan& plan);
/// What a block with a producer keeps beside the rings of its loops: buffers to store through, and a held operand.
int lasting_buffer_bytes(const Plan& plan, const Target& target);
/// All of a block's: rings, the operands of products, the tiles of strip-mined loops and changes of layout.
std::int64_t estimate_shared_bytes(const Plan& plan, const Demands& demands, const Target& target);

/// Whether the plan's rings are filled with no thread waiting for the data.
bool copies_asynchronously(const Plan& plan, const Demands& demands);
/// The share of a product's padded accumulator that is inside its shape.
double share_in_shape(const DotPlan& dot);

}  // namespace kiln::gpu
