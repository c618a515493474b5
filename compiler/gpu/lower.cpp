// The GPU back end from end to end: passes on tile IR, then for each `parallel` a plan, block IR and thread IR.

#include <algorithm>
#include <utility>

#include "compiler/gpu/block_ir/passes/passes.h"
#include "compiler/gpu/block_ir/verify.h"
#include "compiler/gpu/fuse_launches.h"
#include "compiler/gpu/gpu.h"
#include "compiler/gpu/lower/lowering.h"
#include "compiler/gpu/narrow_scans.h"
#include "compiler/gpu/observer.h"
#include "compiler/gpu/strip_loops.h"
#include "compiler/gpu/thread_ir/passes/passes.h"
#include "compiler/gpu/thread_ir/verify.h"
#include "compiler/ir/print.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/defer_scaling.h"
#include "compiler/passes/guard_masks.h"
#include "compiler/passes/pad_k.h"
#include "compiler/passes/sink_reductions.h"
#include "compiler/passes/split_across.h"
#include "compiler/passes/split_k.h"
#include "compiler/passes/swap_skinny_operands.h"
#include "compiler/passes/tile_k.h"
#include "compiler/passes/widen_loads.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {
namespace {

constexpr int kMaxElementBitsPerThread = 12;
constexpr int kAddingWarps = 8;
constexpr std::size_t kMaxNameLength = 48;

// Blocks start in one order along a dimension, so scans that run both ways along it need separate launches.
bool scans_both_ways(const ir::Op& parallel) {
  const std::vector<const ir::Op*> scans = across_scans(parallel);
  return std::ranges::any_of(scans, [&](const ir::Op* op) {
    return std::ranges::any_of(scans, [&](const ir::Op* other) {
      return op->as<ir::Scan>()->across == other->as<ir::Scan>()->across &&
             op->as<ir::Scan>()->reverse != other->as<ir::Scan>()->reverse;
    });
  });
}

bool has_product_loop(const ir::Op& parallel) { return std::ranges::any_of(parallel.body().ops, is_product_loop); }

// A `parallel` after the passes that split one into several.
struct Launch {
  int origin = 0;
  ParallelSchedule schedule;
  bool joins_previous = false;
};

std::vector<Launch> run_tile_passes(ir::Kernel& kernel, const Variant& variant, const Schedule& schedule,
                                    const Target& target, Observer& observer) {
  ensure(ir::parallels_of(kernel).size() == schedule.size(), "each parallel has a schedule");
  select_scaled_products(kernel, target);
  observer.after("select_scaled_products", kernel);
  swap_skinny_operands(kernel, rows_for_warp_groups(target));
  observer.after("swap_skinny_operands", kernel);

  pad_k(kernel, rows_for_warp_groups(target));
  observer.after("pad_k", kernel);

  std::vector<Split> splits;
  for (const ir::Op* parallel : ir::parallels_of(kernel)) {
    const ParallelSchedule& one = schedule[splits.size()];
    splits.push_back(
        {one.splits, {.blocks = one.wave, .cluster = one.cluster}, splits_in_cluster(one, *parallel, target)});
  }
  std::vector<Launch> after_split_k;
  const std::vector<int> origins = split_k(kernel, variant, splits);
  const std::vector<const ir::Op*> split = ir::parallels_of(kernel);
  for (const int origin : origins) {
    const std::size_t i = after_split_k.size();
    const bool is_last = i + 1 == origins.size() || origins[i + 1] != origin;
    const bool adds_up =
        is_last && i > 0 && origins[i - 1] == origin && has_product_loop(*split[i - 1]) && !has_product_loop(*split[i]);
    after_split_k.push_back(
        {origin, adds_up ? ParallelSchedule{.warps = std::max(schedule[origin].warps, kAddingWarps)} : schedule[origin],
         splits[origin].in_cluster && i > 0 && origins[i - 1] == origin});
  }
  observer.after("split_k", kernel);
  sink_reductions(kernel);
  observer.after("sink_reductions", kernel);

  std::vector<bool> both_ways;
  for (const ir::Op* parallel : ir::parallels_of(kernel)) both_ways.push_back(scans_both_ways(*parallel));
  std::vector<Launch> launches;
  for (const int origin : split_across(kernel, both_ways)) launches.push_back(after_split_k[origin]);
  observer.after("split_across", kernel);

  defer_scaling(kernel);
  observer.after("defer_scaling", kernel);
  widen_loads(kernel, variant);
  observer.after("widen_loads", kernel);
  narrow_scans(kernel, variant);
  observer.after("narrow_scans", kernel);
  strip_mine(kernel, variant, kStripMineLimits);
  observer.after("strip_mine", kernel);
  rematerialize_after_strips(kernel, variant);
  observer.after("rematerialize_after_strips", kernel);
  unswitch_strips(kernel);
  observer.after("unswitch_strips", kernel);
  std::vector<bool> sliced;
  for (const Launch& launch : launches) sliced.push_back(launch.schedule.sliced);
  tile_k(kernel, sliced, target.shared_bytes);
  observer.after("tile_k", kernel);
  guard_masks(kernel);
  observer.after("guard_masks", kernel);
  ir::verify(kernel);
  return launches;
}

block::Function run_block_passes(Analysis& analysis, const Plan& plan, const Target& target, Observer& observer) {
  block::Function function = block::assign_layouts(analysis, plan, target);
  observer.after("assign_layouts", function);
  observer.planned(analysis, plan, function);
  block::loop_along_chains(function, plan);
  observer.after("loop_along_chains", function);
  block::pipeline_loops(function, analysis, plan);
  observer.after("pipeline_loops", function);
  block::pipeline_held_load(function, plan);
  observer.after("pipeline_held_load", function);
  block::pipeline_stores(function);
  observer.after("pipeline_stores", function);
  block::allocate_tensor_memory(function, plan);
  observer.after("allocate_tensor_memory", function);
  block::specialize_warps(function, plan);
  block::remove_dead_code(function);
  observer.after("specialize_warps", function);
  block::rotate_loops(function);
  observer.after("rotate_loops", function);
  block::order_products(function);
  observer.after("order_products", function);
  block::place_waits(function);
  observer.after("place_waits", function);
  block::schedule_tiles(function, plan);
  block::remove_dead_code(function);
  observer.after("schedule_tiles", function);
  block::insert_conversions(function);
  observer.after("insert_conversions", function);
  block::alternate_consumers(function);
  observer.after("alternate_consumers", function);
  block::lag_products(function, plan);
  observer.after("lag_products", function);
  block::verify(function);
  return function;
}

void check_schedule(const ir::Kernel& kernel, const ir::Op& parallel, const ParallelSchedule& schedule,
                    const Target& target) {
  if (!can_run(schedule, parallel, target))
    throw DoesNotFit(fmt::format("{} cannot run the schedule `{}`", target.name, to_string(schedule)));
  const int threads = (schedule.packed > 1 ? 1 : schedule.warps) * target.wave_width;
  ir::walk(parallel.body(), [&](const ir::Op& op) {
    for (const ir::Value result : op.results) {
      const ir::Shape& shape = kernel.type_of(result).shape;
      if (layout::Numbering(shape).bits() <= layout::ceil_log2(threads) + kMaxElementBitsPerThread) continue;
      throw DoesNotFit(fmt::format("the {} tile at line {} needs more than {} registers in each of {} threads",
                                   ir::to_string(kernel.type_of(result)), op.position.line,
                                   1 << kMaxElementBitsPerThread, threads));
    }
  });
}

std::string entry_name(const std::string& kernel, std::size_t index) {
  std::string name = kernel.substr(0, kMaxNameLength);
  const auto is_unsafe = [](char c) { return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9'); };
  std::ranges::replace_if(name, is_unsafe, '_');
  return fmt::format("kiln_{}_{}", name, index);
}

void drop_unused_parameters(Function& function, LaunchStep& step, const std::vector<bool>& live) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < function.parameters.size(); ++i) {
    if (!live[index_of(function.parameters[i])]) continue;
    function.parameters[kept] = function.parameters[i];
    step.arguments[kept++] = step.arguments[i];
  }
  function.parameters.resize(kept);
  step.arguments.resize(kept);
}

Function lower_and_finish(block::Function& source, Observer& observer) {
  Function function;
  Lowering lowering(source, function);
  lowering.lower(source.body);
  observer.emitted(lowering.e);
  observer.after("lower", function);
  drop_unused_parameters(function, source.launch, remove_dead_code(function));
  observer.after("remove_dead_code", function);
  const std::vector<SharedInterval> places = plan_shared_memory(function, lowering.e.buffers, source.target);
  source.launch.shared_bytes = function.shared_bytes;
  observer.after("plan_shared_memory", function);
  insert_barriers(function, places);
  observer.after("insert_barriers", function);
  return function;
}

Function compile_parallel(Analysis& analysis, const ir::Op& parallel, const Launch& launch, const Target& target,
                          std::size_t index, Observer& observer) {
  const ParallelSchedule& schedule = launch.schedule;
  check_schedule(analysis.kernel, parallel, schedule, target);
  Plan plan = plan_dots(analysis, parallel, schedule, target);
  plan_pipelines(analysis, target, plan);
  block::Function source = run_block_passes(analysis, plan, target, observer);
  source.launch.entry = entry_name(analysis.kernel.name, index);
  source.launch.may_start_early = index > 0 && !launch.joins_previous && target.has(Feature::Clusters);
  Function function = lower_and_finish(source, observer);
  function.parallel = launch.origin;
  function.waits_for_previous = source.launch.may_start_early;
  analysis.host.launch_plan.steps.emplace_back(std::move(source.launch));
  return function;
}

}  // namespace

Program lower(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target) {
  Observer nobody;
  return lower(std::move(kernel), variant, schedule, target, nobody);
}

Program lower(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target,
              Observer& observer) {
  const std::vector<Launch> launches = run_tile_passes(kernel, variant, schedule, target, observer);
  Analysis analysis(kernel, variant);
  Program program{kernel.files};
  const std::vector<const ir::Op*> parallels = ir::parallels_of(kernel);
  for (std::size_t index = 0; index < parallels.size(); ++index) {
    try {
      program.functions.push_back(
          compile_parallel(analysis, *parallels[index], launches[index], target, index, observer));
      if (!launches[index].joins_previous) continue;
      fuse_last_launches(program, analysis.host.launch_plan, launches[index].schedule.cluster);
      observer.fused();
    } catch (const DoesNotFit& error) {
      throw DoesNotFit(error.what(), launches[index].origin);
    }
  }
  program.launch_plan = std::move(analysis.host.launch_plan);
  prune(program.launch_plan);
  verify(program, target);
  return program;
}

}  // namespace kiln::gpu
