// The rules of the ops that have one result and no loop: elementwise ops, rearrangements, gathers and products.

#include <numbers>
#include <unordered_set>
#include <utility>

#include "compiler/analysis/reshapes.h"
#include "compiler/analysis/running_values.h"
#include "compiler/gradient/reverse/adjoint.h"
#include "compiler/ir/operands.h"
#include "runtime/support/fail.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using std::numbers::ln2;

// dy/dx, for y = op(x).
Value slope_of(Emitter& e, ScalarOp op, Value x, Value y) {
  const auto number = [&](double value) { return e.number(e.type_of(y).dtype, value); };
  const auto times = [&](Value a, Value b) { return e.apply(Mul, {a, b}); };
  switch (op) {
    case Abs:
      return e.apply(Select,
                     {e.apply(Lt, {x, number(0)}), number(-1), e.masked(number(1), e.apply(Lt, {number(0), x}))});
    case Exp: return y;
    case Log: return e.apply(Div, {number(1), x});
    case Log2: return e.apply(Div, {number(1 / ln2), x});
    case Log1p: return e.apply(Div, {number(1), e.apply(Add, {x, number(1)})});
    case Sqrt: return e.apply(Div, {number(0.5), y});
    case FastSqrt: return e.apply(FastDiv, {number(0.5), y});
    case Rsqrt: return times(times(y, y), times(y, number(-0.5)));
    case Sin: return e.apply(Cos, {x});
    case FastSin: return e.apply(FastCos, {x});
    case Cos: return e.apply(Neg, {e.apply(Sin, {x})});
    case FastCos: return e.apply(Neg, {e.apply(FastSin, {x})});
    case Tanh:
    case FastTanh: return e.apply(Sub, {number(1), times(y, y)});
    case Erf: return times(e.apply(Exp, {e.apply(Neg, {times(x, x)})}), number(2 * std::numbers::inv_sqrtpi));
    case Sigmoid: return times(y, e.apply(Sub, {number(1), y}));
    case Softplus: return e.apply(Sigmoid, {x});
    default: bug("{} has no derivative", name_of(op));
  }
}

// Of `min` and `max`. At a tie the first operand wins, but a constant beats it, so that ReLU has a slope of 0 at 0.
Value second_wins(Adjoint& a, const Op& op) {
  const auto [x, other] = std::pair(a[op.lhs()], a[op.rhs()]);
  const ScalarOp test = a.places.defs.literal(op.rhs()) ? Le : Lt;
  return op.applies(Max) ? a.e.apply(test, {x, other}) : a.e.apply(test, {other, x});
}

// The cotangent of operand `i`, in the shape of the result.
Cotangent elementwise_cotangent(Adjoint& a, const Op& op, int i, Cotangent g) {
  Emitter& e = a.e;
  const Values x = a.all(op.operands);
  const auto scaled = [&](Value factor) { return with_value(g, e.scale(g.value, factor)); };
  const auto negated = [&](const Cotangent& h) { return Cotangent{e.apply(Neg, {h.value}), h.masks}; };
  const auto chosen = [&](Value condition, bool is_true) {
    return only_where(e, g, is_true ? condition : e.apply(Not, {condition}));
  };
  switch (const ScalarOp kind = op.as<ir::Elementwise>()->op) {
    case Add:
    case Asm: return g;
    case Sub: return i == 0 ? g : negated(g);
    case Neg: return negated(g);
    case Mul: return scaled(x[1 - i]);
    case Fma: return i == 2 ? g : scaled(x[1 - i]);
    case Div:
    case FastDiv: {
      const Value reciprocal = e.apply(kind, {e.number(e.type_of(x[1]).dtype, 1), x[1]});
      g = scaled(reciprocal);
      return i == 0 ? g : scaled(e.apply(Mul, {x[0], e.apply(Neg, {reciprocal})}));
    }
    case Mod: return i == 0 ? g : negated(scaled(e.apply(Floor, {e.apply(Div, x)})));
    case Min:
    case Max: return chosen(second_wins(a, op), i == 1);
    case Exp2:
    case Exp4:
      g = scaled(a[op.result()]);
      return scaled(e.number(e.type_of(g.value).dtype, kind == Exp2 ? ln2 : 2 * ln2));
    case Select: return chosen(x[0], i == 1);
    case Convert: return {e.convert(g.value, a.cotangent_type(op.source()).dtype), g.masks};
    default: return scaled(slope_of(e, kind, x[0], a[op.result()]));
  }
}

void reverse_elementwise(Adjoint& a, const Op& op, const Cotangent& g) {
  const bool reads_bits = op.applies(Bitcast) || (op.applies(Convert) && !is_float(a.old.type_of(op.source()).dtype));
  if (reads_bits) {
    throw NotDifferentiable(op.position,
                            "this float is made from the bits of another, which have no derivative; say what is meant "
                            "with `stop_gradient` or `with_gradient`");
  }
  for (int i = 0; i < (op.applies(Asm) ? 1 : std::ssize(op.operands)); ++i) {
    const Value x = op.operands[i];
    if (a.wants(x)) a.add(x, sum_to(a.e, elementwise_cotangent(a, op, i, g), a.e.shape_of(a[x])));
  }
}

void reverse_permute(Adjoint& a, const Op& op, Cotangent g) {
  Emitter& e = a.e;
  const std::vector<int> inverse = inverse_of(*op.as<ir::Permute>());
  for (Mask& mask : g.masks) {
    if (!e.is_scalar(mask.holds)) mask.holds = e.permute(mask.holds, inverse);
  }
  const Op* product = e.made_by<ir::Dot>(g.value);
  g.value = e.permute(g.value, inverse);
  // (a b)^T is b^T a^T, which a loop can then accumulate in place.
  if (product != nullptr && e.is_all(ir::DotOp(*product).accumulator(), 0) &&
      g.value == e.transpose(product->result())) {
    const ir::DotOp dot(*product);
    const Value left = e.transpose(dot.b());
    g.value = e.dot(left, e.transpose(dot.a()), product->as<ir::Dot>()->tf32);
  }
  a.add(op.source(), std::move(g));
}

// Whether a mask differs between the positions of a whole and a part of it.
MaskTest is_cut(const Emitter& e, const Shape& whole, const Shape& part) {
  return [&e, whole, part](Value holds) {
    for (int axis = 0; axis < std::ssize(whole); ++axis) {
      if (whole[axis] != part[axis] && varies_along(e, holds, axis)) return true;
    }
    return false;
  };
}

void reverse_slice(Adjoint& a, const Op& op, Cotangent g) {
  const ir::Type whole = a.cotangent_type(op.source());
  g = without_masks(a.e, g, is_cut(a.e, whole.shape, a.e.shape_of(g.value)));
  g.value = a.e.insert(a.e.zeros(whole), g.value, op.as<ir::Slice>()->offsets);
  a.add(op.source(), std::move(g));
}

void reverse_insert(Adjoint& a, const Op& op, const Cotangent& g) {
  Emitter& e = a.e;
  const std::vector<int>& offsets = op.as<ir::Insert>()->offsets;
  const ir::Type type = a.cotangent_type(ir::InsertOp(op).part());
  Cotangent part{e.slice(g.value, offsets, type.shape), g.masks};
  for (Mask& mask : part.masks) {
    Shape shape = e.shape_of(mask.holds);
    std::vector<int> from(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] > 1) std::tie(from[axis], shape[axis]) = std::pair(offsets[axis], type.shape[axis]);
    }
    mask.holds = e.slice(mask.holds, from, shape);
  }
  a.add(ir::InsertOp(op).part(), std::move(part));
  a.add(ir::InsertOp(op).whole(), {e.insert(g.value, e.zeros(type), offsets), g.masks});
}

// Tile IR has no scatter within a tile, so this one goes through scratch.
void reverse_gather(Adjoint& a, const Op& op, const Cotangent& g) {
  Emitter& e = a.e;
  const ir::GatherOp gather(op);
  const ir::Type type = a.cotangent_type(gather.table());
  const int table = a.add_private_table("scattered", {}, type);
  const Place whole = e.place_in_table({a.iteration}, type.shape);
  Place scattered = whole;
  scattered.shape = e.shape_of(g.value);
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] == 1) scattered.axes[axis + 1] = {.index = e.integer(0)};
  }
  scattered.axes[op.as<ir::Gather>()->axis + 1] = {ir::Subscript::Kind::Gather,
                                                   e.convert(a[gather.positions()], DType::I64)};
  e.store(table, whole, e.zeros(type));
  e.update(table, scattered, applied(e, g).value);
  a.add(gather.table(), {e.load(table, whole)});
}

// The cotangent of one operand: g b^T for the first, and a^T g for the second.
Cotangent operand_cotangent(Adjoint& a, const Op& op, int side, Cotangent g) {
  Emitter& e = a.e;
  const Value other = op.operands[1 - side];
  const int rank = a.old.type_of(other).rank();
  const int summed = rank - 1 - side;
  const int kept = rank - 2 + side;
  // A gradient needs more range and precision than 8 bits have.
  const DType type = is_f8(a.old.type_of(other).dtype) ? DType::BF16 : a.old.type_of(other).dtype;
  Value factor = e.convert(a[other], type);
  if (e.keeps_zeros) {
    Shape lines = e.shape_of(g.value);
    lines[kept] = 1;
    factor = e.masked(factor, e.reshape(e.reduce(Or, e.is_nonzero(g.value), kept), lines));
  }
  for (const Mask& mask : g.masks) {
    if (varies_along(e, mask.holds, summed) && !varies_along(e, mask.holds, kept) &&
        !a.memory.is_zero_outside(other, mask.holds))
      factor = e.masked(factor, mask.holds);
  }
  std::erase_if(g.masks, [&](const Mask& mask) { return varies_along(e, mask.holds, summed); });
  const Value narrow = e.convert(g.value, type);
  const std::optional<bool> tf32 = op.as<ir::Dot>()->tf32;
  return with_value(g, side == 0 ? e.dot(narrow, e.transpose(factor), tf32) : e.dot(e.transpose(factor), narrow, tf32));
}

void reverse_dot(Adjoint& a, const Op& op, const Cotangent& g) {
  a.add(ir::DotOp(op).accumulator(), g);
  for (const int side : {0, 1}) {
    if (a.wants(op.operands[side])) a.add(op.operands[side], operand_cotangent(a, op, side, applied(a.e, g)));
  }
}

void reverse_by_own_rule(Adjoint& a, const Op& op, Cotangent g) {
  const Region& rule = op.body();
  std::unordered_set<Value> from_g = {rule.parameters[0]};
  bool is_elementwise = true;
  for (const Op& step : rule.ops) {
    if (!uses_any(step, from_g)) continue;
    is_elementwise &= step.is<ir::Elementwise>();
    from_g.insert(step.results.begin(), step.results.end());
  }
  if (!is_elementwise) g = applied(a.e, g);
  if (is_elementwise && a.e.keeps_zeros) g = only_where(a.e, g, a.e.is_nonzero(g.value));
  const Values cotangents = a.copy_for(Adjoint::Purpose::Replay, rule, {g.value});
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    const Value x = op.operands[i + 1];
    const Value own = a.e.broadcast(cotangents[i], a.e.shape_of(a[x]));
    const bool keeps_masks = is_elementwise && a.e.shape_of(own) == a.e.shape_of(g.value);
    a.add(x, own == g.value && keeps_masks ? g : keeps_masks ? with_value(g, own) : Cotangent{own});
  }
}

}  // namespace

void reverse_pure(Adjoint& a, const Op& op, const Cotangent& g) {
  if (op.is<ir::Elementwise>()) return reverse_elementwise(a, op, g);
  if (op.is<ir::Broadcast>()) return a.add(op.source(), sum_to(a.e, g, a.old.type_of(op.source()).shape));
  if (op.is<ir::Reshape>()) return a.add(op.source(), reshaped(a.e, g, a.old.type_of(op.source()).shape));
  if (op.is<ir::Permute>()) return reverse_permute(a, op, g);
  if (op.is<ir::Slice>()) return reverse_slice(a, op, g);
  if (op.is<ir::Insert>()) return reverse_insert(a, op, g);
  if (op.is<ir::Gather>()) return reverse_gather(a, op, g);
  if (op.is<ir::Dot>()) return reverse_dot(a, op, g);
  ensure(op.is<ir::WithGradient>(), "every op that a gradient can reach has a rule");
  reverse_by_own_rule(a, op, g);
}

}  // namespace kiln::gradient
