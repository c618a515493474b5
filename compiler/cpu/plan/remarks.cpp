#include "compiler/cpu/plan/remarks.h"

#include <fmt/core.h>

#include "compiler/cpu/plan/op_facts.h"
#include "compiler/ir/print.h"

namespace kiln::cpu {

std::vector<Explanation::Remark> remarks_on(const Plan& plan) {
  std::vector<Explanation::Remark> remarks;
  ir::walk(plan.kernel.body, [&](const ir::Op& op) {
    if (op.is<ir::Parallel>())
      remarks.push_back({op.position, fmt::format("threads share the iterations; a vector has {} lanes", plan.lanes)});
    if (op.is<ir::Dot>()) remarks.push_back({op.position, "the product uses a register-blocked microkernel"});
    if (has_short_rows(plan, op)) remarks.push_back({op.position, "several rows are reduced together"});
    for (const ir::Value result : op.results) {
      const ir::Type& type = plan.kernel.type_of(result);
      const TilePlan& tile = plan[result];
      if (type.is_scalar() || tile.fused) continue;
      std::string text = fmt::format(
          "{} is {}, {}", ir::to_string(type),
          op.is<ir::Load>() ? "read in place if it can be, and else copied" : "kept in working memory",
          tile.walk_axis == kNoAxis ? "an element at a time" : fmt::format("in vectors along axis {}", tile.walk_axis));
      for (const int axis : tile.transposed) text += fmt::format("; a transposed copy runs along axis {}", axis);
      remarks.push_back({op.position, std::move(text)});
    }
  });
  return remarks;
}

}  // namespace kiln::cpu
