#include "compiler/cpu/plan/op_facts.h"

#include <algorithm>

#include "compiler/analysis/combiner.h"
#include "compiler/ir/operands.h"

namespace kiln::cpu {
namespace {

constexpr int kShortestRowCopy = 8;
constexpr int kLongestShortRow = 256;

std::vector<int> long_axes(const ir::Shape& shape) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

std::optional<std::vector<int>> reshaped_axes(const ir::Shape& from, const ir::Shape& to) {
  const std::vector<int> from_axes = long_axes(from);
  const std::vector<int> to_axes = long_axes(to);
  if (from_axes.size() != to_axes.size()) return std::nullopt;
  std::vector<int> axes(to.size(), kNoAxis);
  for (std::size_t i = 0; i < to_axes.size(); ++i) {
    if (to[to_axes[i]] != from[from_axes[i]]) return std::nullopt;
    axes[to_axes[i]] = from_axes[i];
  }
  return axes;
}

bool varies_along(const Plan& plan, ir::Value tile, int axis) {
  if (axis == kNoAxis || plan.shape_of(tile)[axis] == 1) return false;
  const ir::Op* producer = plan.defs.definition(tile);
  const auto axes = producer == nullptr ? std::nullopt : renamed_axes(plan.kernel, *producer);
  return !axes || varies_along(plan, producer->source(), (*axes)[axis]);
}

}  // namespace

std::optional<std::vector<int>> renamed_axes(const ir::Kernel& kernel, const ir::Op& op) {
  if (const auto* permute = op.as<ir::Permute>()) return permute->axes;
  if (!op.is<ir::Reshape>() && !op.is<ir::Broadcast>() && !op.is<ir::Slice>()) return std::nullopt;
  const ir::Shape& from = kernel.type_of(op.source()).shape;
  const ir::Shape& to = kernel.type_of(op.result()).shape;
  if (op.is<ir::Reshape>()) return reshaped_axes(from, to);
  std::vector<int> axes(to.size(), kNoAxis);
  for (const int axis : long_axes(from)) axes[axis] = axis;
  return axes;
}

bool is_row_major_copy(const ir::Kernel& kernel, const ir::Op& op) {
  return op.is<ir::Reshape>() && !renamed_axes(kernel, op);
}

int reshape_axis(const Plan& plan, ir::Value operand) {
  const ir::Shape& shape = plan.shape_of(operand);
  const std::vector<int> axes = long_axes(shape);
  const bool interleaves = axes.size() >= 2 && plan[operand].walk_axis == axes.end()[-2] &&
                           (shape[axes.back()] == 2 || shape[axes.back()] == 4);
  return interleaves ? axes.end()[-2] : last_long_axis(shape);
}

int contiguous_axis(const Plan& plan, const ir::Op& access) {
  const std::vector<ir::Subscript>& subscripts = access.access()->subscripts;
  if (subscripts.empty()) return kNoAxis;
  const int unit_axis = plan.tensors[access.access()->tensor].unit_axis;
  const ir::Subscript& subscript = unit_axis >= 0 ? subscripts[unit_axis] : subscripts.back();
  if (subscript.kind != ir::Subscript::Kind::Span) return kNoAxis;
  return plan.shape_of(ir::AccessOp(access).tile())[subscript.tile_axis] > 1 ? subscript.tile_axis : kNoAxis;
}

std::vector<int> box_axes(const Plan& plan, const ir::Op& access) {
  if (access.is<ir::Atomic>()) return {};
  const std::vector<ir::Subscript>& subscripts = access.access()->subscripts;
  const ir::Shape& shape = plan.shape_of(ir::AccessOp(access).tile());
  std::vector<int> axes;
  std::int64_t elements = 1;
  for (const int axis : long_axes(shape)) {
    const auto is_its_span = [&](const ir::Subscript& subscript) {
      return subscript.kind == ir::Subscript::Kind::Span && subscript.tile_axis == axis;
    };
    const auto moves_with_it = [&](const ir::Subscript& subscript) {
      return subscript.kind == ir::Subscript::Kind::Gather &&
             varies_along(plan, ir::AccessOp(access).index(subscript), axis);
    };
    if (std::ranges::count_if(subscripts, is_its_span) != 1 || std::ranges::any_of(subscripts, moves_with_it)) continue;
    axes.push_back(axis);
    elements *= shape[axis];
  }
  if (axes == long_axes(shape)) return axes;
  const bool has_rows = std::ranges::count(axes, contiguous_axis(plan, access)) != 0;
  return has_rows && elements >= kShortestRowCopy ? axes : std::vector<int>{};
}

int staged_axis(const Plan& plan, const ir::Op& access) {
  const int contiguous = contiguous_axis(plan, access);
  return contiguous == kNoAxis || box_axes(plan, access).empty() ? plan[ir::AccessOp(access).tile()].walk_axis
                                                                 : contiguous;
}

int moving_axis(const Plan& plan, const ir::Op& access) {
  const ir::Region* region = plan.defs.region(ir::AccessOp(access).tile());
  int moving = kNoAxis;
  for (const ir::Subscript& subscript : access.access()->subscripts) {
    // Each scalar stands in the outermost region that it can.
    if (plan.defs.region(ir::AccessOp(access).index(subscript)) != region) continue;
    if (subscript.kind != ir::Subscript::Kind::Span || moving != kNoAxis) return kNoAxis;
    moving = subscript.tile_axis;
  }
  return moving;
}

bool has_short_rows(const Plan& plan, const ir::Op& op) {
  if (!op.is<ir::Reduce>() || op.results.size() != 1 || plan[op.result()].lane_axis == kNoAxis) return false;
  const int axis = ir::FoldOp(op).axis();
  const int extent = plan.shape_of(op.source())[axis];
  return plan[op.source()].walk_axis == axis && extent % kRowPiece == 0 && extent <= kLongestShortRow &&
         identity_of(plan.kernel, ir::FoldOp(op).combiner());
}

bool is_strided(const Plan& plan, const ir::Op& load) {
  return plan.tensors[load.access()->tensor].unit_axis >= 0 && contiguous_axis(plan, load) == kNoAxis;
}

int streamed_rows_axis(const Plan& plan, const ir::Op& load) {
  const ir::Op* loop = plan.defs.parent(load);
  const ir::Op* parallel = loop->is<ir::For>() ? plan.defs.parent(*loop) : nullptr;
  const int moving = moving_axis(plan, load);
  if (parallel == nullptr || !parallel->is<ir::Parallel>() || moving == kNoAxis) return kNoAxis;
  if (std::ranges::none_of(loop->body().ops, [&](const ir::Op& op) { return has_short_rows(plan, op); }))
    return kNoAxis;
  const std::vector<ir::Subscript>& subscripts = load.access()->subscripts;
  for (int axis = 0; axis < std::ssize(subscripts) && axis < plan.tensors[load.access()->tensor].unit_axis; ++axis) {
    if (subscripts[axis].kind != ir::Subscript::Kind::Span || subscripts[axis].tile_axis >= moving) continue;
    const ir::Op* start = plan.defs.defined_by(ir::AccessOp(load).index(subscripts[axis]), ScalarOp::Mul);
    if (start != nullptr && std::ranges::count(start->operands, parallel->body().parameters.back()) != 0) return axis;
  }
  return kNoAxis;
}

DotRoles roles_of(const Plan& plan, const ir::Op& dot) {
  const int last = plan.kernel.type_of(dot.result()).rank() - 1;
  if (plan[dot.result()].walk_axis == last - 1) return {ir::DotOp(dot).a(), ir::DotOp(dot).b(), last - 1, last};
  return {ir::DotOp(dot).b(), ir::DotOp(dot).a(), last, last - 1};
}

int last_long_axis(const ir::Shape& shape) {
  const std::vector<int> axes = long_axes(shape);
  return axes.empty() ? kNoAxis : axes.back();
}

int axis_without(int axis, int dropped) { return axis == dropped ? kNoAxis : axis > dropped ? axis - 1 : axis; }

int weight_of(ScalarOp op) {
  op = precise_form(op);
  switch (op) {
    case ScalarOp::Min:
    case ScalarOp::Max:
    case ScalarOp::Convert: return 2;
    case ScalarOp::Div:
    case ScalarOp::FastDiv:
    case ScalarOp::Sqrt:
    case ScalarOp::Rsqrt: return 8;
    case ScalarOp::Exp:
    case ScalarOp::Exp2:
    case ScalarOp::Exp4: return 16;
    case ScalarOp::Mod:
    case ScalarOp::CeilDiv: return 32;
    default: return op >= ScalarOp::Log && op <= ScalarOp::Softplus ? 32 : 1;
  }
}

int weight_of(const ir::Region& combiner) {
  int weight = 0;
  ir::walk(combiner, [&](const ir::Op& op) {
    if (const auto* elementwise = op.as<ir::Elementwise>()) weight += weight_of(elementwise->op);
  });
  return std::max(weight, 1);
}

}  // namespace kiln::cpu
