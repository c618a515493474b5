// The rule of a fold. A sum, `max` or `min` of a whole line has a short one here, and scans.cpp has the general one.

#include "compiler/gradient/normalise/identities.h"
#include "compiler/gradient/reverse/fold.h"
#include "runtime/support/scoped.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

// Whether a new value may differ along a chain of tiles.
bool may_depend_on(const Emitter& e, Value value, Value index, const Values& indices, int depth = 8) {
  const Op* op = e.maker_of(value);
  if (op == nullptr) return value == index || std::ranges::count(indices, value) == 0;
  return e.depth_of(value) > 0 && (depth == 0 || std::ranges::any_of(op->operands, [&](Value operand) {
                                     return may_depend_on(e, operand, index, indices, depth - 1);
                                   }));
}

Values reduce(const Fold& f, Values tiles, const Emitter::Body& combine, Value live) {
  std::vector<ir::Type> types = f.e.types_of(tiles);
  for (ir::Type& type : types) type.shape = f.lines();
  const Region combiner = f.e.combiner(tiles, combine);
  if (f.kind.across) tiles.push_back(live);
  return f.e.emit(ir::Reduce{f.axis, f.kind.across}, tiles, types, {combiner});
}

// Every iteration of a chain got the result, and has a cotangent for it.
Cotangent total_of_chain(const Fold& f, Cotangent g) {
  if (!f.kind.across) return g;
  g = without_masks(f.e, g, [&](Value holds) { return f.varies_along_line(holds); });
  const auto plus = [&](const Values& pair) { return Values{f.e.apply(Add, pair)}; };
  g.value = f.e.reshape(reduce(f, {g.value}, plus, f.e.integer(1))[0], f.lines_with_axis());
  return g;
}

// The extreme is found again with its position, and not by comparing it with the elements: a later launch may work
// those out again, and round them otherwise.
Value is_first_extreme(const Fold& f, Value x, ScalarOp operation) {
  Emitter& e = f.e;
  Value position = e.positions(f.shape, f.axis);
  if (f.kind.across)
    position = e.apply(Add, {e.convert(position, DType::I64), e.apply(Mul, f.chain_index(), f.shape[f.axis])});
  const auto better = [&](const Values& two) {
    const Value wins = operation == Max ? e.apply(Lt, {two[0], two[2]}) : e.apply(Lt, {two[2], two[0]});
    return Values{e.apply(operation, {two[0], two[2]}), e.apply(Select, {wins, two[3], two[1]})};
  };
  const Value live = f.live ? f.a[f.operands.live()] : Value{};
  return e.apply(Eq, {position, f.spread(reduce(f, {x, e.broadcast(position, f.shape)}, better, live)[1])});
}

void reverse_plain(const Fold& f, std::size_t i, Cotangent g) {
  const Value x = f.operands.inputs()[i];
  const ScalarOp operation = *plain_operation(f.a.old, f.operands.combiner(), i);
  g.value = f.e.broadcast(g.value, f.shape);
  if (operation != Add) g = only_where(f.e, g, is_first_extreme(f, f.a[x], operation));
  f.a.add(x, f.where_live(g));
}

}  // namespace

Fold::Fold(Adjoint& a, const Op& op)
    : a(a),
      e(a.e),
      op(op),
      operands(op),
      items(op.results.size()),
      axis(operands.axis()),
      shape(a.old.type_of(op.source()).shape),
      kind(op.is<ir::Scan>() ? *op.as<ir::Scan>() : ir::Scan{.axis = axis, .across = ir::chain_of(op)}) {
  if (kind.across) live = e.positions_below(shape, axis, a[operands.live()]);
}

Shape Fold::lines() const {
  Shape rest = shape;
  rest.erase(rest.begin() + axis);
  return rest;
}

Shape Fold::lines_with_axis() const {
  Shape thin = shape;
  thin[axis] = 1;
  return thin;
}

Value Fold::first_position_of(Value tile) const {
  std::vector<int> offsets(shape.size());
  offsets[axis] = kind.reverse ? shape[axis] - 1 : 0;
  return e.reshape(e.slice(tile, offsets, lines_with_axis()), lines());
}

Value Fold::spread(Value of_lines) const { return e.broadcast(e.reshape(of_lines, lines_with_axis()), shape); }

bool Fold::varies_along_line(Value holds) const {
  if (varies_along(e, holds, axis)) return true;
  return kind.across && may_depend_on(e, holds, chain_index(), a.all(parallel().op.body().parameters));
}

void reverse_fold(Adjoint& a, const Op& fold) {
  if (!a.activity.has_active_result(fold)) return;
  const Scoped purpose(a.purpose, Adjoint::Purpose::Replay);
  const Fold f(a, fold);
  Fold::Cotangents given;
  bool is_plain = fold.is<ir::Reduce>();
  for (std::size_t i = 0; i < f.items; ++i) {
    given.push_back(a.take(fold.results[i]));
    if (!given[i]) continue;
    is_plain &= plain_operation(a.old, f.operands.combiner(), i).has_value();
    if (fold.is<ir::Reduce>()) given[i] = total_of_chain(f, reshaped(a.e, *given[i], f.lines_with_axis()));
  }
  if (std::ranges::none_of(given, [](const auto& g) { return g.has_value(); })) return;
  if (!is_plain) return reverse_as_scan(f, given);
  for (std::size_t i = 0; i < f.items; ++i) {
    if (given[i]) reverse_plain(f, i, *given[i]);
  }
}

}  // namespace kiln::gradient
