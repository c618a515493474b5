// A fragment gives a thread pairs of neighbours, which as bytes are only half a word. But a product may number k in any
// way if both operands agree, and its rows or columns if the result does:
//
//     bytes along k    a thread's k: 2t, 2t + 1, 2t + 8, 2t + 9   =>   4t to 4t + 3, which is one word
//     bytes along n    a thread's n: g, g + 8                     =>   2g and 2g + 1, which ldmatrix can transpose

#include "compiler/gpu/plan/narrow_operands.h"

#include <algorithm>

#include "compiler/ir/operands.h"

namespace kiln::gpu {
namespace {

using layout::Element;
using layout::Layout;
using layout::Numbering;

constexpr int kDeepest = 4;
constexpr int kMatrixRowBytes = 16;
constexpr int kMostRegisters = 128;  // of the widened operand

struct NarrowLoad {
  const ir::Op* load = nullptr;
  int axis = 0;  // of the operand, along which the bytes lie
};

// `steps` holds, for each axis of the operand, the element of `tile` that is one further along it.
std::optional<NarrowLoad> find_load(const Analysis& analysis, ir::Value tile, std::vector<Element> steps, int depth) {
  if (analysis.type_of(tile).is_scalar()) return std::nullopt;
  const ViewChain chain = analysis.view_chain(tile);
  const ir::Op* op = analysis.definition(chain.root);
  if (op == nullptr || layout::position_of(chain.view.images, 0) >= 0) return std::nullopt;
  for (Element& step : steps) step = layout::xor_of(chain.view.images, step);
  if (op->is<ir::Load>()) {
    const ir::Type& type = analysis.access_type(*op);
    const std::optional<int> contiguous = analysis.contiguous_axis(*op);
    if (!contiguous || size_of(type.dtype) != 1 || type.dtype == DType::Bool ||
        type.shape[*contiguous] < kMatrixRowBytes)
      return std::nullopt;
    const int axis = layout::position_of(steps, Numbering(type.shape).element(*contiguous, 1));
    return axis < 0 ? std::nullopt : std::optional(NarrowLoad{op, axis});
  }
  if (!op->is<ir::Elementwise>() || depth == 0) return std::nullopt;
  for (const ir::Value operand : op->operands) {
    if (const std::optional<NarrowLoad> found = find_load(analysis, operand, steps, depth - 1)) return found;
  }
  return std::nullopt;
}

// If a warp has 16 rows or columns together, a thread holds two of them, which can be made neighbours.
bool can_pair_up(const DotPlan& dot, int axis) {
  const Numbering numbering(dot.result.shape);
  return dot.transposes_reads && axis >= numbering.rank() - 2 && dot.result.shape[axis] % kMatrixRowBytes == 0 &&
         (layout::span_of(dot.accumulator.warps) & numbering.element(axis, kMatrixRowBytes - 1)) == 0;
}

std::optional<NarrowLoad> narrow_load(const Analysis& analysis, const ir::Op& op, const DotPlan& dot, MmaOperand side) {
  const DotOperand& operand = side == MmaOperand::A ? dot.a : dot.b;
  const ir::Value tile = side == MmaOperand::A ? ir::DotOp(op).a() : ir::DotOp(op).b();
  // Warps that need the same fragments would each widen them.
  if (dot.unit().warps != 1 || dot.scaled || size_of(analysis.type_of(tile).dtype) != 2 ||
      layout::position_of(operand.layout.warps, 0) >= 0 || operand.whole_layout().register_count() / 2 > kMostRegisters)
    return std::nullopt;
  const Numbering numbering(operand.shape);
  std::vector<Element> steps(numbering.rank());
  for (int axis = 0; axis < numbering.rank(); ++axis) steps[axis] = numbering.element(axis, 1);
  const std::optional<NarrowLoad> found = find_load(analysis, tile, steps, kDeepest);
  if (!found || analysis.parent(*found->load) != analysis.parent(op)) return std::nullopt;
  return found->axis == operand.k_axis || can_pair_up(dot, found->axis) ? found : std::nullopt;
}

// `order` lists some of the lowest bits of a coordinate along `axis`, in their new order.
void renumber(Layout& layout, const ir::Shape& shape, int axis, const std::vector<Element>& order) {
  const Numbering numbering(shape);
  for (auto* level : {&layout.registers, &layout.lanes, &layout.warps}) {
    for (Element& bit : *level) {
      const int place = layout::position_of(order, static_cast<Element>(numbering.coordinate(bit, axis)));
      if (place >= 0) bit = numbering.element(axis, 1 << place);
    }
  }
}

void pair_up(DotPlan& dot, DotOperand& operand, int axis) {
  const std::vector<Element> order = {8, 1, 2, 4};
  renumber(operand.layout, operand.shape, axis, order);
  renumber(dot.accumulator, dot.result.shape, axis, order);
}

void gather_k_in_registers(DotPlan& dot) {
  std::vector<Element> order = dot.b.k_positions.registers;
  std::ranges::copy(dot.b.k_positions.lanes, std::back_inserter(order));
  std::erase(order, 0);
  for (DotOperand* operand : {&dot.a, &dot.b}) {
    renumber(operand->layout, operand->shape, operand->k_axis, order);
    renumber(operand->k_positions, {dot.k_step()}, 0, order);
  }
}

}  // namespace

const ir::Op* load_widened_in_place(const Analysis& analysis, const ir::Op& op, const DotPlan& dot, MmaOperand side) {
  const std::optional<NarrowLoad> found = narrow_load(analysis, op, dot, side);
  return found ? found->load : nullptr;
}

void suit_narrow_operands(const Analysis& analysis, const ir::Op& op, PlannedDot& dot) {
  bool gathers_k = false;
  for (const auto& [operand, other] : {std::pair(&dot.a, &dot.b), std::pair(&dot.b, &dot.a)}) {
    const std::optional<NarrowLoad> found = narrow_load(analysis, op, dot, operand->side);
    if (!found) continue;
    if (found->axis != operand->k_axis) {
      pair_up(dot, *operand, found->axis);
      continue;
    }
    // The other operand loses ldmatrix by it, or the layout that the product which made it has given it.
    const bool is_held = other == &dot.a && dot.a_registers > 0;
    gathers_k = gathers_k || is_held || other->layout.register_count() <= operand->layout.register_count();
  }
  if (gathers_k && dot.used_up.empty() && dot.a.shape[dot.a.k_axis] % dot.k_step() == 0) gather_k_in_registers(dot);
}

}  // namespace kiln::gpu
