#include "compiler/passes/independence.h"

#include <cmath>

#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;

constexpr int kMostSteps = 256;
constexpr double kLargestStride = 1 << 30;

// How an index, or a tile of them, moves through the trips of a loop.
struct Motion {
  double stride = 0;  // by which it grows in each trip
  double spread = 0;  // from the least of a trip's indices to the greatest, at most
};

class MotionFinder {
 public:
  MotionFinder(const ir::UseDef& defs, const Op& loop) : defs_(defs), loop_(loop) {}

  std::optional<Motion> of(Value index) {
    if (index == ir::LoopOp(loop_).index()) return Motion{.stride = 1};
    if (defs_.type_of(index).is_scalar() && !defs_.is_inside(index, loop_)) return Motion{};
    const Op* op = defs_.definition(index);
    if (op == nullptr || ++steps_ > kMostSteps) return std::nullopt;
    if (op->is<ir::Iota>()) return Motion{.spread = defs_.type_of(index).shape[0] - 1.0};
    if (rearranges(*op)) return of(op->source());
    if (!op->is<ir::Elementwise>() || defs_.type_of(index).dtype != DType::I64) return std::nullopt;
    if (op->applies(ScalarOp::Convert)) return of(op->source());
    if (op->operands.size() != 2) return std::nullopt;
    const std::optional<Motion> left = of(op->lhs());
    const std::optional<Motion> right = of(op->rhs());
    if (!left || !right || std::abs(left->stride) + std::abs(right->stride) > kLargestStride) return std::nullopt;
    if (op->applies(ScalarOp::Add)) return Motion{left->stride + right->stride, left->spread + right->spread};
    if (op->applies(ScalarOp::Sub)) return Motion{left->stride - right->stride, left->spread + right->spread};
    const double by = constant(op->rhs());
    if (op->applies(ScalarOp::Mul) && !std::isnan(by)) return Motion{left->stride * by, left->spread * std::abs(by)};
    if (op->applies(ScalarOp::Div) && by > 0 && std::fmod(left->stride, by) == 0)
      return Motion{left->stride / by, std::ceil(left->spread / by)};
    return std::nullopt;
  }

  // A position that is sent to a negative index is not stored, so only the others count.
  std::optional<Motion> of_subscript(Value index) {
    const Op* op = defs_.definition(index);
    if (op != nullptr && rearranges(*op)) return of_subscript(op->source());
    const bool is_masked = op != nullptr && op->applies(ScalarOp::Select) && constant(ir::SelectOp(*op).if_false()) < 0;
    return of(is_masked ? ir::SelectOp(*op).if_true() : index);
  }

 private:
  static bool rearranges(const Op& op) { return op.is<ir::Broadcast>() || op.is<ir::Reshape>(); }

  // NaN unless it is a literal.
  double constant(Value value) const {
    const std::optional<Bits> bits = defs_.literal(value);
    return bits ? to_double(DType::I64, *bits) : NAN;
  }

  const ir::UseDef& defs_;
  const Op& loop_;
  int steps_ = 0;
};

bool moves_past_itself(const ir::UseDef& defs, const Op& loop, const Op& store) {
  const ir::AccessOp access(store);
  return std::ranges::any_of(store.access()->subscripts, [&](const ir::Subscript& subscript) {
    const bool is_span = subscript.kind == ir::Subscript::Kind::Span;
    MotionFinder finder(defs, loop);
    const Value index = access.index(subscript);
    const Motion motion = (is_span ? finder.of(index) : finder.of_subscript(index)).value_or(Motion{});
    const double width = is_span ? defs.type_of(access.tile()).shape[subscript.tile_axis] : motion.spread + 1;
    return std::abs(motion.stride) >= width && std::abs(motion.stride) <= kLargestStride;
  });
}

bool commutes(const Op& atomic) { return atomic.results.empty() && combiner_of(atomic.as<ir::Atomic>()->op); }

}  // namespace

Independence::Independence(const Op& parallel, const HostPlan& host, const ir::Region* excluded) : host_(host) {
  ir::walk(parallel.body(), [&](const Op& op) {
    if (op.access() == nullptr) return;
    ++accesses_[class_of(op)];
    if (!op.is<ir::Load>()) written_.insert(class_of(op));
  });
  if (excluded == nullptr) return;
  ir::walk(*excluded, [&](const Op& op) {
    if (op.access() != nullptr) --accesses_[class_of(op)];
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
           return (op.is<ir::Atomic>() && !commutes(op)) || (op.is<ir::Store>() && !moves_past_itself(defs, loop, op));
         });
}

}  // namespace kiln
