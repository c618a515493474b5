#pragma once

// The passes of block IR, in the order in which they run. Each file opens with what its pass does.

#include "compiler/gpu/block_ir/block_ir.h"
#include "compiler/gpu/plan/plan.h"

namespace kiln::gpu::block {

/// Makes block IR of the plan's `parallel`. The result refers to `plan`, and adds to the host plan of `analysis`.
Function assign_layouts(Analysis& analysis, const Plan& plan, const Target& target);

void loop_along_chains(Function& function, const Plan& plan);
void pipeline_loops(Function& function, const Analysis& analysis, const Plan& plan);
void pipeline_held_load(Function& function, const Plan& plan);
void pipeline_stores(Function& function);
void allocate_tensor_memory(Function& function, const Plan& plan);
void specialize_warps(Function& function, const Plan& plan);
void rotate_loops(Function& function);
void order_products(Function& function);
void place_waits(Function& function);
void schedule_tiles(Function& function, const Plan& plan);
void remove_dead_code(Function& function);
void insert_conversions(Function& function);
void alternate_consumers(Function& function);
void lag_products(Function& function, const Plan& plan);

}  // namespace kiln::gpu::block
