#include <algorithm>
#include <utility>

#include "compiler/gpu/gpu.h"
#include "compiler/gpu/lower/lowering.h"
#include "compiler/gpu/observer.h"
#include "compiler/gpu/thread_ir/passes/passes.h"
#include "compiler/gpu/thread_ir/verify.h"
#include "compiler/ir/print.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/guard_masks.h"
#include "compiler/passes/split_across.h"
#include "compiler/passes/split_k.h"
#include "compiler/passes/swap_skinny_operands.h"
#include "compiler/passes/tile_k.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {
namespace {

constexpr int kMaxElementBitsPerThread = 12;
constexpr int kAddingWarps = 8;
constexpr std::size_t kMaxNameLength = 48;

// Blocks start in one order along a dimension, so scans that run both ways along it need separate launches.
bool scans_both_ways(const ir::Op& block) {
  const std::vector<const ir::Op*> scans = across_scans(block);
  return std::ranges::any_of(scans, [&](const ir::Op* op) {
    return std::ranges::any_of(scans, [&](const ir::Op* other) {
      return op->as<ir::Scan>()->across == other->as<ir::Scan>()->across &&
             op->as<ir::Scan>()->reverse != other->as<ir::Scan>()->reverse;
    });
  });
}

// Gives a schedule for each block of the new kernel.
Schedule split_blocks(ir::Kernel& kernel, const Schedule& schedule, Observer& observer) {
  ensure(parallel_blocks(kernel).size() == schedule.size(), "each parallel block has a schedule");
  std::vector<int> parts;
  for (const BlockSchedule& block : schedule) parts.push_back(block.splits);
  Schedule after_sums;
  int previous = -1;
  for (const int origin : split_k(kernel, parts)) {
    const bool adds_up_parts = std::exchange(previous, origin) == origin;
    after_sums.push_back(adds_up_parts ? BlockSchedule{.warps = std::max(schedule[origin].warps, kAddingWarps)}
                                       : schedule[origin]);
  }
  observer.after("split_k", kernel);
  std::vector<bool> both_ways;
  for (const ir::Op* block : parallel_blocks(kernel)) both_ways.push_back(scans_both_ways(*block));
  Schedule result;
  for (const int origin : split_across(kernel, both_ways)) result.push_back(after_sums[origin]);
  observer.after("split_across", kernel);
  return result;
}

void check_schedule(const ir::Kernel& kernel, const ir::Op& block, const BlockSchedule& schedule,
                    const Target& target) {
  const auto is_power_of_two = [](int value) { return value > 0 && std::has_single_bit(static_cast<unsigned>(value)); };
  const int threads = schedule.warps * target.wave_width;
  if (!is_power_of_two(schedule.warps) || threads > (schedule.producer ? 512 : 1024) ||
      !is_power_of_two(schedule.cluster) || schedule.cluster > 8 || schedule.resident < 1 ||
      (schedule.carry_across && !has_one_chain(block) && !across_scans(block).empty())) {
    throw DoesNotFit(fmt::format("{} cannot run the schedule `{}`", target.name, to_string(Schedule{schedule})));
  }
  ir::walk(block.regions[0], [&](const ir::Op& op) {
    for (const ir::Value result : op.results) {
      const ir::Shape& shape = kernel.type_of(result).shape;
      if (layout::Numbering(shape).bits() <= layout::ceil_log2(threads) + kMaxElementBitsPerThread) continue;
      throw DoesNotFit(fmt::format("the {} tile at line {} needs more than {} registers in each of {} threads",
                                   ir::to_string(kernel.type_of(result)), op.position.line,
                                   1 << kMaxElementBitsPerThread, threads));
    }
  });
}

std::string entry_name(const std::string& kernel, std::size_t block) {
  std::string name = kernel.substr(0, kMaxNameLength);
  const auto is_unsafe = [](char c) { return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9'); };
  std::ranges::replace_if(name, is_unsafe, '_');
  return fmt::format("kiln_{}_{}", name, block);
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

Function lower_block(Analysis& analysis, const ir::Op& block, const BlockSchedule& schedule, const Target& target,
                     std::string name, Observer& observer) {
  check_schedule(analysis.kernel, block, schedule, target);
  BlockPlan plan = plan_dots(analysis, block, schedule, target);
  plan_pipelines(analysis, target, plan);
  plan_layouts(analysis, plan);
  observer.planned(analysis, plan);

  Function function{name};
  LaunchStep step{std::move(name)};
  Lowering lowering(analysis, plan, target, function, step);
  const Emitter& emitted = lowering.run();
  observer.emitted(emitted);
  observer.after("lower", function);
  drop_unused_parameters(function, step, remove_dead_code(function));
  observer.after("remove_dead_code", function);
  const std::vector<SharedInterval> places = plan_shared_memory(function, emitted.buffers, target);
  observer.after("plan_shared_memory", function);
  insert_barriers(function, places);
  observer.after("insert_barriers", function);

  step.threads = function.threads;
  step.cluster = function.cluster;
  step.shared_bytes = function.shared_bytes;
  analysis.host.launch_plan.steps.emplace_back(std::move(step));
  return function;
}

}  // namespace

Program lower(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target) {
  Observer nobody;
  return lower(std::move(kernel), variant, schedule, target, nobody);
}

Program lower(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target,
              Observer& observer) {
  if (target.has(Feature::Wgmma)) swap_skinny_operands(kernel, kWgmmaRows);
  observer.after("swap_skinny_operands", kernel);
  const Schedule schedules = split_blocks(kernel, schedule, observer);
  strip_mine(kernel, variant, kStripMineLimits);
  observer.after("strip_mine", kernel);
  std::vector<bool> sliced;
  for (const BlockSchedule& block : schedules) sliced.push_back(block.sliced);
  tile_k(kernel, sliced, target.shared_bytes);
  observer.after("tile_k", kernel);
  guard_masks(kernel);
  observer.after("guard_masks", kernel);
  ir::verify(kernel);

  Analysis analysis(kernel, variant);
  Program program{kernel.files};
  for (const ir::Op* block : parallel_blocks(kernel)) {
    const std::size_t index = program.functions.size();
    program.functions.push_back(
        lower_block(analysis, *block, schedules[index], target, entry_name(kernel.name, index), observer));
  }
  program.launch_plan = std::move(analysis.host.launch_plan);
  prune(program.launch_plan);
  verify(program, target);
  return program;
}

}  // namespace kiln::gpu
