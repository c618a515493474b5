#pragma once

#include "compiler/explanation.h"
#include "compiler/gpu/plan/block_plan.h"

namespace kiln::gpu {

/// Adds a finished plan's layouts, products, pipelines and scans, and why a faster way was not taken.
void explain_plan(const Analysis& analysis, const BlockPlan& plan, const Target& target, Explanation& explanation);

}  // namespace kiln::gpu
