#include "compiler/cpu/plan/plan.h"

#include <algorithm>

namespace kiln::cpu {
namespace {

void find_lifetimes(Plan& plan, const ir::Region& region) {
  const auto extend = [&](const std::vector<ir::Value>& values, std::size_t position) {
    for (const ir::Value value : values) {
      if (plan.defs.region(value) == &region) plan[value].last_reader = std::max(plan[value].last_reader, position);
    }
  };
  extend(region.yields, region.ops.size());
  for (std::size_t position = region.ops.size(); position-- > 0;) {
    const ir::Op& op = region.ops[position];
    extend(op.results, position);
    for (const ir::Value result : op.results) {
      if (const auto heir = plan[result].built_in) extend({result}, plan[*heir].last_reader);
      if (plan[result].fused) extend(op.operands, plan[result].last_reader);
    }
    const auto note_uses = [&](const ir::Op& user) {
      extend(user.operands, position);
      for (const ir::Region& inner : user.regions) extend(inner.yields, position);
    };
    note_uses(op);
    for (const ir::Region& inner : op.regions) {
      ir::walk(inner, note_uses);
      find_lifetimes(plan, inner);
    }
  }
}

}  // namespace

void find_lifetimes(Plan& plan) { find_lifetimes(plan, plan.kernel.body); }

Plan make_plan(const ir::Kernel& kernel, const std::vector<TensorPlace>& tensors, int lanes) {
  Plan plan{kernel, ir::UseDef(kernel), tensors, lanes, std::vector<TilePlan>(kernel.types.size())};
  find_dimensions(plan);
  find_limits(plan);
  choose_lanes(plan);
  choose_fusion(plan);
  find_lifetimes(plan);
  return plan;
}

}  // namespace kiln::cpu
