#include "compiler/passes/independence.h"

#include <cmath>

#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;

constexpr int kDeepestIndex = 6;
constexpr double kLargestStride = 1 << 30;

// By how much an index grows in each trip of the loop, if that is a constant.
std::optional<double> stride_of(const ir::UseDef& defs, const Op& loop, Value index, int depth = kDeepestIndex) {
  if (index == ir::LoopOp(loop).index()) return 1;
  if (!defs.is_inside(index, loop)) return 0;
  const Op* op = defs.defined_by<ir::Elementwise>(index);
  if (op == nullptr || op->operands.size() != 2 || depth == 0) return std::nullopt;
  const std::optional<double> left = stride_of(defs, loop, op->lhs(), depth - 1);
  const std::optional<double> right = stride_of(defs, loop, op->rhs(), depth - 1);
  if (!left || !right || std::abs(*left) + std::abs(*right) > kLargestStride) return std::nullopt;
  if (op->applies(ScalarOp::Add)) return *left + *right;
  if (op->applies(ScalarOp::Sub)) return *left - *right;
  const std::optional<Bits> factor = defs.literal(op->rhs());
  if (op->applies(ScalarOp::Mul) && factor) return *left * to_double(DType::I64, *factor);
  return std::nullopt;
}

bool moves_past_itself(const ir::UseDef& defs, const Op& loop, const Op& store) {
  const ir::AccessOp access(store);
  return std::ranges::any_of(store.access()->subscripts, [&](const ir::Subscript& subscript) {
    if (subscript.kind == ir::Subscript::Kind::Gather) return false;
    const bool is_span = subscript.kind == ir::Subscript::Kind::Span;
    const double stride = std::abs(stride_of(defs, loop, access.index(subscript)).value_or(0));
    return stride >= (is_span ? defs.type_of(access.tile()).shape[subscript.tile_axis] : 1) && stride <= kLargestStride;
  });
}

}  // namespace

Independence::Independence(const Op& parallel, const HostPlan& host) : host_(host) {
  ir::walk(parallel.body(), [&](const Op& op) {
    if (op.access() == nullptr) return;
    ++accesses_[class_of(op)];
    if (!op.is<ir::Load>()) written_.insert(class_of(op));
  });
}

bool Independence::can_move(const Op& op) const {
  return !ir::holds(op, [&](const Op& part) {
    return part.is<ir::Print>() ||
           (part.access() != nullptr && written_.contains(class_of(part)) && accesses_.at(class_of(part)) > 1);
  });
}

bool Independence::has_independent_trips(const ir::UseDef& defs, const Op& loop) const {
  return can_move(loop) && !ir::holds(loop, [&](const Op& op) {
           return op.is<ir::Atomic>() || (op.is<ir::Store>() && !moves_past_itself(defs, loop, op));
         });
}

}  // namespace kiln
