#include "compiler/gpu/explain/explain.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "compiler/gpu/block_ir/print.h"
#include "compiler/gpu/explain/instructions.h"
#include "compiler/gpu/explain/plans.h"
#include "compiler/gpu/observer.h"
#include "compiler/gpu/schedule/occupancy.h"
#include "compiler/ir/print.h"

namespace kiln::gpu {
namespace {

class Recorder : public Observer {
 public:
  ExplainedProgram result;

  void after(std::string_view pass, const ir::Kernel& kernel) override {
    result.explanation.stages.push_back({std::string(pass), ir::to_string(kernel)});
  }
  void after(std::string_view pass, const block::Function& function) override {
    result.explanation.stages.push_back({std::string(pass), to_string(function)});
  }
  void after(std::string_view pass, const Function& function) override {
    result.explanation.stages.push_back({std::string(pass), to_string(function)});
  }
  void planned(const Analysis& analysis, const Plan& plan, const block::Function& function) override {
    result.parallels.push_back(plan.parallel->position);
    explain_plan(analysis, plan, function, result.explanation);
  }
  void fused() override {
    result.parallels.pop_back();
    result.explanation.remarks.push_back(
        {result.parallels.back(), "the parts of the split loops make a cluster, and share one launch"});
  }
  void emitted(const Emitter& emitter) override {
    std::vector<Explanation::Remark>& remarks = result.explanation.remarks;
    for (const auto& [position, route] : emitter.conversions) {
      remarks.push_back({position, route == layout::Route::Select    ? "changes a layout within each thread"
                                   : route == layout::Route::Shuffle ? "changes a layout by warp shuffles"
                                                                     : "changes a layout through shared memory"});
    }
    for (const SharedBuffer& buffer : emitter.buffers)
      remarks.push_back(
          {buffer.position, fmt::format("{} bytes of shared memory for {}", buffer.bytes, buffer.purpose)});
  }
};

/// By file and line, and then by name.
using Counts = std::map<std::pair<std::uint32_t, std::uint32_t>, std::map<std::string, int>>;

void count_instructions(const Function& function, const Block& block, Counts& counts) {
  for (const Instruction& instruction : block) {
    for (const Block& inner : instruction.blocks) count_instructions(function, inner, counts);
    std::string name = instruction.as<inst::Compute>() != nullptr ? "arithmetic" : describe(instruction, function);
    // The rest, which have only thread IR's own names, keep order or move no data.
    if (name.starts_with("TMA") || name[0] < 'A' || name[0] > 'Z')
      ++counts[{instruction.position.file, instruction.position.line}][std::move(name)];
  }
}

}  // namespace

ExplainedProgram explain(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule,
                         const Target& target) {
  Recorder recorder;
  ExplainedProgram& result = recorder.result;
  result.program = lower(kernel, variant, schedule, target, recorder);
  Counts counts;
  for (const Function& function : result.program.functions) count_instructions(function, function.body, counts);
  for (const auto& [place, by_name] : counts) {
    std::string list;
    for (const auto& [name, count] : by_name) list += fmt::format("{}{} x {}", list.empty() ? "" : ", ", count, name);
    result.explanation.remarks.push_back({{place.first, place.second}, "instructions: " + list});
  }
  return std::move(result);
}

std::string describe_occupancy(const Function& function, int registers, const Target& target) {
  const auto [blocks, limit] = occupancy_of({function.threads, registers, function.shared_bytes}, target);
  return fmt::format("occupancy: at most {} {} on a multiprocessor, {}% of its threads, limited by {}", blocks,
                     blocks == 1 ? "block" : "blocks", 100 * blocks * function.threads / target.threads_per_processor,
                     limit);
}

}  // namespace kiln::gpu
