#include "compiler/gpu/block_ir/builder.h"

namespace kiln::gpu::block {

Op& Builder::add(OpKind kind, std::vector<Value> operands, std::vector<Value> results) {
  return region.ops.emplace_back(Op{std::move(kind), std::move(operands), std::move(results), {}, position});
}

Value Builder::scalar(OpKind kind, std::vector<Value> operands, DType type) {
  return add(std::move(kind), std::move(operands), {function.new_value({.type = {type}})}).result();
}

Value Builder::argument(Expr expr) {
  return function.new_value({.type = {function.host.formula().nodes[expr].type}, .argument = expr});
}

Value Builder::literal(DType type, std::int64_t value) {
  return argument(function.host.formula().literal(type, static_cast<Bits>(value)));
}

Value Builder::apply(ScalarOp op, Value a, Value b) {
  const bool compares = op >= ScalarOp::Eq && op <= ScalarOp::Le;
  return scalar(ir::Elementwise{op}, {a, b}, compares ? DType::Bool : function[a].type.dtype);
}

Value Builder::all_of(const std::vector<Value>& conditions) {
  if (conditions.empty()) return literal(DType::Bool, 1);
  Value all = conditions[0];
  for (const Value next : std::span(conditions).subspan(1)) all = apply(ScalarOp::And, all, next);
  return all;
}

Value Builder::clamp(Value x, std::int64_t lowest, std::int64_t highest) {
  return apply(ScalarOp::Min, apply(ScalarOp::Max, x, lowest), highest);
}

Builder Builder::when(Value condition) {
  Op& branch = add(ir::If{}, {condition});
  branch.regions.resize(2);
  return {function, ir::IfOp(branch).then(), position};
}

Value Builder::in_layout(Value tile, const Layout& layout) {
  const ValueInfo& info = function[tile];
  if (info.home == Home::Uniform ||
      (info.home == Home::Registers && layout::route(info.layout, layout) == layout::Route::Rename))
    return tile;
  const Value result =
      function.new_value({.type = info.type, .home = Home::Registers, .layout = layout::distinct(layout)});
  add(Convert{}, {tile}, {result}).layout = layout;
  return result;
}

Op& Builder::clone(const Op& op, Renaming& renaming) {
  Op& copy = region.ops.emplace_back(Op{op.kind, op.operands, {}, {}, op.position, op.layout, op.guard});
  for_each_use(copy, [&](Value& value) { value = renamed(renaming, value); });
  for (const Value result : op.results) copy.results.push_back(renaming[result] = function.new_value(function[result]));
  return copy;
}

void Builder::clone_whole(std::span<const Op> ops, Renaming& renaming) {
  for (const Op& op : ops) {
    Op& copy = clone(op, renaming);
    for (const Region& inner : op.regions) {
      Region& own = copy.regions.emplace_back();
      for (const Value value : inner.parameters)
        own.parameters.push_back(renaming[value] = function.new_value(function[value]));
      Builder(function, own, position).clone_whole(inner.ops, renaming);
      for (const Value value : inner.yields) own.yields.push_back(renamed(renaming, value));
    }
  }
}

}  // namespace kiln::gpu::block
