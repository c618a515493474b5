// Launch fusion. Where the parts of a split reduction make one cluster, a barrier among those does the work of a second
// launch, and a row that is read again is still in L2:
//
//     launch { store the part's total }           launch in clusters { store the part's total;  barrier
//     launch { add up the totals; go on }    =>                        add up the totals; go on }

#include "compiler/gpu/fuse_launches.h"

#include <algorithm>

namespace kiln::gpu {
namespace {

Reg moved(Reg reg, std::size_t by) { return static_cast<Reg>(index_of(reg) + by); }

// What one half writes, the other may read.
void adapt(Block& block, std::size_t first_register) {
  for (Instruction& instruction : block) {
    if (auto* load = std::get_if<inst::Load>(&instruction.kind)) load->read_only = false;
    for (Reg& reg : instruction.operands) reg = moved(reg, first_register);
    for (Reg& reg : instruction.results) reg = moved(reg, first_register);
    for (Block& inner : instruction.blocks) adapt(inner, first_register);
  }
}

}  // namespace

void fuse_last_launches(Program& program, LaunchPlan& launch_plan, int cluster) {
  Function second = std::move(program.functions.back());
  const auto second_step = std::get<LaunchStep>(std::move(launch_plan.steps.back()));
  program.functions.pop_back();
  launch_plan.steps.pop_back();
  Function& function = program.functions.back();
  auto& step = std::get<LaunchStep>(launch_plan.steps.back());

  const std::size_t first_register = function.registers.size();
  adapt(function.body, 0);
  adapt(second.body, first_register);
  std::ranges::copy(second.registers, std::back_inserter(function.registers));
  for (const Reg parameter : second.parameters) function.parameters.push_back(moved(parameter, first_register));
  std::ranges::copy(second_step.arguments, std::back_inserter(step.arguments));
  function.body.push_back({inst::Barrier{inst::Barrier::Scope::Cluster}, {}, {}, {}, second.body.front().position});
  std::ranges::move(second.body, std::back_inserter(function.body));
  step.shared_bytes = function.shared_bytes = std::max(function.shared_bytes, second.shared_bytes);
  step.cluster = function.cluster = cluster;
}

}  // namespace kiln::gpu
