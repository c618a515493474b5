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
    ranges_.push_back(range);
  }
  return ranges_[expr];
}

}  // namespace kiln::gpu
