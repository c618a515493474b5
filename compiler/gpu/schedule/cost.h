#pragma once

// A model of traffic and occupancy. It only has to rank schedules and candidates, so its rates are one modern card's.

#include "compiler/gpu/plan/block_plan.h"
#include "compiler/gpu/schedule/workload.h"

namespace kiln::gpu {

/// The registers that a thread is likely to want.
int estimate_registers(const BlockPlan& plan, const Workload& work);

/// Seconds for the whole block, given its dots and pipelines.
double estimate_seconds(const BlockPlan& plan, const Workload& whole, const Target& target, int processors);

/// Of one stage of every pipeline that is in use at once.
int stage_bytes(const BlockPlan& plan);

}  // namespace kiln::gpu
