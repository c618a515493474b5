#include <algorithm>

#include "compiler/gpu/plan/block_plan.h"

namespace kiln::gpu {
namespace {

// Whether the operand is loaded, and contiguous along its axis `axis`.
bool is_contiguous_along(const Analysis& analysis, ir::Value operand, int axis) {
  const ViewChain chain = analysis.view_chain(operand);
  const ir::Op* load = analysis.definition(chain.root);
  if (load == nullptr || !load->is<ir::Load>()) return false;
  const std::optional<int> contiguous = analysis.contiguous_axis(*load);
  const layout::Element step = layout::Numbering(analysis.type_of(operand).shape).element(axis, 1);
  return contiguous && layout::xor_of(chain.view.images, step) ==
                           layout::Numbering(analysis.type_of(chain.root).shape).element(*contiguous, 1);
}

// Whether some product's result goes on, element by element, into a reduction of its rows or into another's left side.
bool wants_whole_rows(const Analysis& analysis, const ir::Op& block) {
  std::unordered_set<ir::Value> products;
  bool wanted = false;
  ir::walk(block.regions[0], [&](const ir::Op& op) {
    const auto* reduce = op.as<ir::Reduce>();
    const bool takes_rows =
        op.is<ir::Dot>() || (reduce != nullptr && reduce->axis == analysis.type_of(op.operands[0]).rank() - 1);
    wanted = wanted || (takes_rows && products.contains(op.operands[0]));
    const auto is_product = [&](ir::Value operand) { return products.contains(operand); };
    if (op.is<ir::Dot>() || (op.is<ir::Elementwise>() && std::ranges::any_of(op.operands, is_product))) {
      products.insert(op.result());
    }
  });
  return wanted;
}

}  // namespace

BlockPlan plan_dots(const Analysis& analysis, const ir::Op& block, const BlockSchedule& schedule,
                    const Target& target) {
  BlockPlan plan{&block, schedule, {layout::ceil_log2(target.wave_width), layout::ceil_log2(schedule.warps)}};
  const bool whole_rows = wants_whole_rows(analysis, block);
  ir::walk(block.regions[0], [&](const ir::Op& op) {
    if (!op.is<ir::Dot>()) return;
    const ir::Type& result = analysis.type_of(op.result());
    const DotProblem problem{analysis.type_of(op.operands[0]),
                             analysis.type_of(op.operands[1]),
                             result,
                             analysis.variant.tf32,
                             whole_rows,
                             is_contiguous_along(analysis, op.operands[0], result.rank() - 2),
                             is_contiguous_along(analysis, op.operands[1], result.rank() - 1)};
    plan.dots.emplace(&op, plan_dot(problem, target, plan.threads));
  });
  return plan;
}

}  // namespace kiln::gpu
