#pragma once

#include "compiler/explanation.h"
#include "compiler/gpu/block_ir/block_ir.h"
#include "compiler/gpu/plan/plan.h"

namespace kiln::gpu {

/// Adds a plan's products, pipelines and scans, the layouts that `function` was assigned, and why a faster way was not
/// taken.
void explain_plan(const Analysis& analysis, const Plan& plan, const block::Function& function,
                  Explanation& explanation);

}  // namespace kiln::gpu
