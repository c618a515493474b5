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

int Plan::copies_by_producer() const {
  int most = 0;
  for (const auto& [loop, pipeline] : pipelines) {
    int copies = 0;
    for (const PipelinedLoad& ahead : pipeline.loads) {
      if (pipeline.engine->is_bulk && !ahead.is_bulk())
        copies += std::max(static_cast<int>(ahead.layout.bytes()) / kVectorBytes / kProducerThreads.count(), 1);
    }
    most = std::max(most, copies);
  }
  return most;
}

bool Plan::looks_ahead() const {
  return std::ranges::any_of(pipelines, [](const auto& entry) { return entry.second.early_loads > 0; });
}

bool Plan::has_asynchronous_mma() const {
  return std::ranges::any_of(dots, [](const auto& entry) { return entry.second.unit().is_asynchronous; });
}

bool can_run(const ParallelSchedule& schedule, const ir::Op& parallel, const Target& target) {
  const auto is_power_of_two = [](int value) { return value > 0 && std::has_single_bit(static_cast<unsigned>(value)); };
  const auto needs_more_warps = [&](const ir::Op& op) {
    return op.is<ir::Dot>() && op.as<ir::Dot>()->form == ir::Dot::Form::Scaled &&
           schedule.warps < matrix_instructions(target, DType::U8, DType::U8, false, true).at(0)->unit->warps;
  };
  const bool looks_back = !schedule.carry_across && has_one_chain(parallel);
  return (!looks_back || target.has(Feature::LookBack)) && !ir::holds(parallel, needs_more_warps) &&
         is_power_of_two(schedule.warps) &&
         schedule.warps * target.wave_width <= (schedule.producer ? kMaxConsumerThreads : kMaxThreads) &&
         is_power_of_two(schedule.cluster) && schedule.cluster <= kLargestCluster && schedule.resident >= 1 &&
         (!schedule.carry_across || has_one_chain(parallel) || across_scans(parallel).empty());
}

bool splits_in_cluster(const ParallelSchedule& schedule, const ir::Op& parallel, const Target& target) {
  return schedule.splits > 1 && schedule.cluster == schedule.splits && !schedule.producer &&
         target.has(Feature::Clusters) && !ir::holds<ir::Dot>(parallel);
}

// Tensor cores gain only in a block so large that no other runs beside it, and which has barriers. AMD's compiler
// orders the reads for itself.
bool gains_by_lagging(const Plan& plan, const Target& target) {
  constexpr int kLargeSums = 128;      // registers
  constexpr int kMostRegisters = 192;  // of the sums and two steps
  if (target.kind != TargetKind::Cuda || plan.dots.size() != 1 || plan.pipelines.empty() || plan.schedule.resident > 1)
    return false;
  const PlannedDot& dot = plan.dots.begin()->second;
  const auto words = [](const layout::Layout& layout, DType type) {
    return layout.register_count() * size_of(type) / 4;
  };
  const int sums = words(dot.accumulator, dot.result.dtype);
  const int step = words(dot.a.layout, dot.a.type) + words(dot.b.layout, dot.b.type);
  return !dot.unit().is_asynchronous && !dot.scaled && !dot.sums_narrowly() && dot.a_registers == 0 &&
         dot.a.shape[dot.a.k_axis] % dot.k_step() == 0 && sums >= kLargeSums && sums + 2 * step <= kMostRegisters &&
         (dot.unit().is_per_thread() || (plan.schedule.warps >= 8 && !plan.has_producer()));
}

// A thread that copies keeps an address and a mask for each of its rows.
int producer_registers(const Plan& plan) {
  const int copies = plan.copies_by_producer();
  if (copies <= 2) return plan.schedule.warps > 8 ? 32 : 40;
  return copies <= 8 ? 72 : 104;
}

bool is_tiny(const Analysis& analysis, const ir::Op& parallel, int elements) {
  const auto is_large = [&](ir::Value value) { return analysis.type_of(value).elements() > elements; };
  return !ir::holds(parallel,
                    [&](const ir::Op& op) { return op.is<ir::Dot>() || std::ranges::any_of(op.results, is_large); });
}

int iterations_in_block(const Analysis& analysis, const ir::Op& parallel, const ParallelSchedule& schedule,
                        const Target& target) {
  constexpr int kMostElementsOfOneThread = 64;
  if (schedule.packed == 1 || schedule.splits > 1 || schedule.producer || !across_scans(parallel).empty()) return 1;
  const bool takes_threads = schedule.packed > schedule.warps && is_tiny(analysis, parallel, kMostElementsOfOneThread);
  return schedule.warps * (takes_threads ? target.wave_width : 1);
}

ParallelSchedule schedule_as_run(const Analysis& analysis, const Plan& plan, const Target& target) {
  const ir::Op& parallel = *plan.parallel;
  ParallelSchedule run = plan.schedule;
  if (plan.pipelines.empty()) run.stages = plan.prefetches.empty() ? 0 : 1;
  const bool is_fused = splits_in_cluster(run, parallel, target);
  if (!plan.cluster_dimension && !is_fused) run.cluster = 1;
  if (plan.has_across || is_fused || ir::ParallelOp(parallel).rank() + (run.splits > 1 ? 1 : 0) < 2) run.group = 1;
  if (run.scan_lanes > 0 && !ir::holds<ir::Scan>(parallel)) run.scan_lanes = 0;
  if (run.splits == 1 || is_fused) run.wave = 0;
  run.packed = plan.packed;
  run.lookahead = plan.looks_ahead();
  run.producer = plan.has_producer();
  run.carry_across = plan.loops_along_chain();
  run.sliced = run.sliced && would_tile_k(analysis.kernel, parallel, target.shared_bytes);
  return run;
}

}  // namespace kiln::gpu
