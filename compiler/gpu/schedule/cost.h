#pragma once

// The cost model: a plan's time on a machine, from its traffic, its arithmetic and its occupancy. It only has to rank
// schedules and candidates.

#include "compiler/gpu/plan/plan.h"
#include "compiler/gpu/schedule/machine.h"
#include "compiler/gpu/schedule/workload.h"

namespace kiln::gpu {

/// For the whole `parallel`. Only the workload of one with products is split here; any other comes split.
double estimate_seconds(const Plan& plan, const Workload& whole, const Target& target, const Machine& machine,
                        int processors);

}  // namespace kiln::gpu
