#include "compiler/gpu/block_ir/block_ir.h"

#include "compiler/layout/views.h"

namespace kiln::gpu::block {

Layout ScanOp::totals_layout(const ir::Shape& shape) const {
  return layout::distinct(op.layout, layout::Numbering(shape).mask(scan.axis));
}

Layout ScanOp::inits_layout(const ir::Shape& shape) const {
  return layout::push_forward(totals_layout(shape), layout::drop_axis_view(shape, scan.axis));
}

Value Function::new_value(ValueInfo info) {
  values.push_back(std::move(info));
  return static_cast<Value>(values.size() - 1);
}

Layout Function::layout_of(Value value) const {
  return (*this)[value].type.is_scalar() ? layout::blocked({}, threads, {}) : (*this)[value].layout;
}

std::optional<Bits> Function::literal(Value value) const {
  if (!(*this)[value].argument) return std::nullopt;
  const Formula::Node& node = host.formula().nodes[*(*this)[value].argument];
  return node.kind == Formula::Node::Kind::Literal ? std::optional(node.literal) : std::nullopt;
}

std::optional<Layout> operand_layout(const Function& function, const Op& op, std::size_t position) {
  const Home home = function[op.operands[position]].home;
  const bool takes_whole = op.is<ReadPart, WritePart>() && position == 0;
  if (op.is<Convert>() && function[op.result()].home == Home::Registers) return std::nullopt;
  if (home == Home::Uniform || is_in_flight(home) || takes_whole || op.is<WaitMma>()) return std::nullopt;
  if (const auto* mma = op.as<Mma>()) {
    if (position == 2) return mma->plan->accumulator;
    if (position > 2) return (position == 3 ? mma->plan->scaled->a : mma->plan->scaled->b).whole_layout();
    if (home == Home::Shared) return std::nullopt;
    return (position == 0 ? mma->plan->a : mma->plan->b).whole_layout();
  }
  if (const auto* ready = op.as<ReadyOperand>()) return ready->plan->a.whole_layout();
  if (const auto* view = op.as<View>()) {
    if (function[op.result()].home == Home::Shared) return std::nullopt;
    return layout::pull_back(function[op.result()].layout, view->view);
  }
  if (op.is<Scan>() && position >= ScanOp(op).inputs().size())
    return ScanOp(op).inits_layout(function[op.source()].type.shape);
  if (op.is<For>()) return function[op.results[position - 1]].layout;
  return op.is<ir::Elementwise, Blend>() || (op.is<Gather>() && position == 1) ? function[op.result()].layout
                                                                               : op.layout;
}

}  // namespace kiln::gpu::block
