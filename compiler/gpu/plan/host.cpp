#include "compiler/gpu/plan/host.h"

#include <algorithm>

#include "compiler/layout/layout.h"

namespace kiln::gpu {

Host::Host(const ir::Kernel& kernel, const Variant& variant)
    : HostPlan(plan_host(kernel, variant)), is_compact_(variant.compact) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const TensorPlace& place = tensors[i];
    if (place.alignment != Alignment::Whole) continue;
    int& zeros = trailing_zeros_[place.extents[place.unit_axis]];
    zeros = std::max(zeros, layout::ceil_log2(kVectorBytes / size_of(kernel.tensors[i].dtype)));
  }
  for (const Guard& guard : launch_plan.guards) learn_from(guard.condition);
}

// Nothing runs unless it holds.
void Host::learn_from(Expr condition) {
  const std::vector<Formula::Node>& nodes = launch_plan.formula.nodes;
  const Formula::Node& node = nodes[condition];
  if (node.kind != Formula::Node::Kind::Apply) return;
  const auto [lhs, rhs, unused] = node.operands;
  if (node.op == ScalarOp::And) {
    for (const Expr part : {lhs, rhs}) learn_from(part);
  }
  if ((node.op != ScalarOp::Lt && node.op != ScalarOp::Le) || nodes[rhs].kind != Formula::Node::Kind::Literal ||
      nodes[rhs].type != DType::I64)
    return;
  const auto bound = static_cast<std::int64_t>(nodes[rhs].literal);
  if (bound > 0) highest_[lhs] = node.op == ScalarOp::Lt ? bound - 1 : bound;
}

Range Host::range_of_input(const Formula::Node& node) const {
  const std::int64_t limit = is_compact_ ? kCompactLimit - 1 : INT64_MAX;
  switch (node.input.kind) {
    case Input::Kind::Size: return {0, limit};
    case Input::Kind::Stride: return {-limit, limit};
    case Input::Kind::Processors: return {1, 1 << 16};
    default: return Range::of(node.type);
  }
}

Range Host::range(Expr expr) const {
  const std::vector<Formula::Node>& nodes = launch_plan.formula.nodes;
  for (auto next = static_cast<Expr>(ranges_.size()); next <= expr; ++next) {
    const Formula::Node& node = nodes[next];
    Range range =
        node.kind == Formula::Node::Kind::Input ? range_of_input(node) : Range::exactly(node.type, node.literal);
    if (node.kind == Formula::Node::Kind::Apply) {
      const int arity = arity_of(node.op);
      std::vector<Range> operands(arity);
      for (int i = 0; i < arity; ++i) operands[i] = ranges_[node.operands[i]];
      range = range_of(node.op, node.type, nodes[node.operands[arity - 1]].type, operands);
    }
    if (trailing_zeros_.contains(next)) range.trailing_zeros = std::max(range.trailing_zeros, trailing_zeros_.at(next));
    if (highest_.contains(next)) range.max = std::max(std::min(range.max, highest_.at(next)), range.min);
    ranges_.push_back(range);
  }
  return ranges_[expr];
}

}  // namespace kiln::gpu
