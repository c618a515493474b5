#include "compiler/passes/split_k/slopes.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/operands.h"

namespace kiln::split {

using enum ScalarOp;
using ir::Op;
using ir::Value;

std::vector<Value> broadcast_together(ir::Builder& builder, std::vector<Value> operands) {
  ir::Shape shape;
  for (const Value operand : operands) {
    const ir::Shape own = builder.type_of(operand).shape;
    shape.resize(std::max(shape.size(), own.size()), 1);
    for (std::size_t axis = 0; axis < own.size(); ++axis) shape[axis] = std::max(shape[axis], own[axis]);
  }
  for (Value& operand : operands) operand = builder.broadcast(operand, shape);
  return operands;
}

Value apply_broadcasting(ir::Builder& builder, ScalarOp op, std::vector<Value> operands) {
  return builder.apply(op, broadcast_together(builder, std::move(operands)));
}

void Slopes::follow(const Op& step) {
  if (std::ranges::none_of(step.operands, [&](Value operand) { return slopes_.contains(operand); })) return;
  if (const Slope slope = slope_of(step)) slopes_[step.result()] = *slope;
}

// Only the init depends on the state, and it is never the later of two elements. So a new item's combiner ignores the
// later one, and is still associative, by the chain rule.
void Slopes::extend(Op& scan, const std::unordered_set<Value>& running) {
  const ir::FoldOp fold(scan);
  ir::Region& combiner = fold.combiner();
  const ir::Region& original = ir::FoldOp(*defs_.definition(scan.result())).combiner();
  ir::Builder inside(builder_.kernel(), combiner, scan.position);
  Slopes combined(inside, defs_);
  std::vector<Value> yields;
  for (std::size_t i = 0, items = scan.results.size(); i < items; ++i) {
    const Value init = fold.inits()[i];
    if (!running.contains(init)) continue;
    const ir::Type type = builder_.type_of(scan.results[i]);
    const auto last = std::ssize(scan.results);
    scan.operands.push_back(in_full(init));
    scan.operands.insert(scan.operands.begin() + last, builder_.broadcast(builder_.literal(type.dtype, 0), type.shape));
    scan.results.push_back(builder_.kernel().new_value(type));
    seed(scan.results[i], scan.results.back());
    const Value earlier = builder_.kernel().new_value({type.dtype, {}});
    combiner.parameters.insert(combiner.parameters.begin() + last, earlier);
    inside.parameter({type.dtype, {}});
    combined.seed(combiner.parameters[i], earlier);
    yields.push_back(combiner.yields[i]);
  }
  for (const Op& step : original.ops) combined.follow(step);
  for (const Value item : yields) combiner.yields.push_back(combined.at(item));
}

Value Slopes::at(Value value) {
  const Slope slope = known(value);
  return slope ? *slope : builder_.literal(builder_.type_of(value).dtype, 0);
}

Slopes::Slope Slopes::slope_of(const Op& step) {
  if (step.is<ir::Broadcast>()) return known(step.source());
  if (step.is<ir::Reshape>() || step.is<ir::Slice>()) {
    if (builder_.type_of(at(step.source())).is_scalar()) return known(step.source());
    return builder_.value(step.kind, {in_full(step.source())}, builder_.type_of(step.result()));
  }
  if (step.applies(Neg)) return negated(known(step.source()));
  if (step.applies(Add)) return sum(known(step.lhs()), known(step.rhs()));
  if (step.applies(Sub)) return sum(known(step.lhs()), negated(known(step.rhs())));
  if (step.applies(Mul)) return product(step.lhs(), step.rhs());
  if (step.applies(Fma) || step.is<ir::Dot>())
    return sum(product(step.lhs(), step.rhs()), known(ir::DotOp(step).accumulator()));
  if (!step.applies(Select)) return std::nullopt;
  const ir::SelectOp select(step);
  return apply(Select, {unbroadcast(select.condition()), at(select.if_true()), at(select.if_false())});
}

Slopes::Slope Slopes::product(Value a, Value b) {
  if (!known(a)) std::swap(a, b);
  return known(a) ? Slope(apply(Mul, {at(a), unbroadcast(b)})) : std::nullopt;
}

Value Slopes::unbroadcast(Value value) const {
  const Op* op = defs_.definition(value);
  return op != nullptr && op->is<ir::Broadcast>() ? op->source() : value;
}

}  // namespace kiln::split
