#include "compiler/gpu/plan/plan.h"

#include <algorithm>

#include "compiler/ir/operands.h"
#include "compiler/passes/tile_k.h"

namespace kiln::gpu {

const PipelinedLoad* Plan::pipelined(ir::Value value) const {
  for (const auto& [loop, pipeline] : pipelines) {
    for (const PipelinedLoad& ahead : pipeline.loads) {
      if (ahead.load->result() == value) return &ahead;
    }
  }
  return nullptr;
}

bool Plan::has_producer() const {
  return std::ranges::any_of(pipelines, [](const auto& entry) { return entry.second.engine->is_bulk; });
}

bool Plan::has_asynchronous_mma() const {
  return std::ranges::any_of(dots, [](const auto& entry) { return entry.second.unit().is_asynchronous; });
}

bool can_run(const ParallelSchedule& schedule, const ir::Op& parallel, const Target& target) {
  constexpr int kLargestCluster = 8;  // that every card with clusters allows
  const auto is_power_of_two = [](int value) { return value > 0 && std::has_single_bit(static_cast<unsigned>(value)); };
  return is_power_of_two(schedule.warps) &&
         schedule.warps * target.wave_width <= (schedule.producer ? kMaxConsumerThreads : kMaxThreads) &&
         is_power_of_two(schedule.cluster) && schedule.cluster <= kLargestCluster && schedule.resident >= 1 &&
         (!schedule.carry_across || has_one_chain(parallel) || across_scans(parallel).empty());
}

ParallelSchedule schedule_as_run(const Analysis& analysis, const Plan& plan, const Target& target) {
  const ir::Op& parallel = *plan.parallel;
  ParallelSchedule run = plan.schedule;
  if (plan.pipelines.empty()) run.stages = plan.prefetches.empty() ? 0 : 1;
  if (!plan.cluster_dimension) run.cluster = 1;
  if (plan.has_across || ir::ParallelOp(parallel).rank() + (run.splits > 1 ? 1 : 0) < 2) run.group = 1;
  if (run.scan_lanes > 0 && !ir::holds<ir::Scan>(parallel)) run.scan_lanes = 0;
  run.producer = plan.has_producer();
  run.carry_across = plan.loops_along_chain();
  run.sliced = run.sliced && would_tile_k(analysis.kernel, parallel, target.shared_bytes);
  return run;
}

}  // namespace kiln::gpu
