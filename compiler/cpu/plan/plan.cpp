#include "compiler/cpu/plan/plan.h"

namespace kiln::cpu {
namespace {

void index_values(Plan& plan, const ir::Region& region) {
  for (const ir::Value parameter : region.parameters) plan[parameter].region = &region;
  for (const ir::Op& op : region.ops) {
    for (const ir::Value operand : op.operands) ++plan[operand].uses;
    for (const ir::Region& inner : op.regions) index_values(plan, inner);
    for (const ir::Value result : op.results) plan[result] = {.producer = &op, .region = &region};
  }
  for (const ir::Value yielded : region.yields) ++plan[yielded].uses;
}

}  // namespace

Plan make_plan(const ir::Kernel& kernel, const std::vector<TensorPlace>& tensors, int lanes) {
  Plan plan{kernel, tensors, lanes, std::vector<TilePlan>(kernel.types.size())};
  index_values(plan, kernel.body);
  find_dimensions(plan);
  find_limits(plan);
  choose_lanes(plan);
  choose_fusion(plan);
  return plan;
}

}  // namespace kiln::cpu
