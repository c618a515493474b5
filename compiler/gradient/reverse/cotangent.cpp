#include "compiler/gradient/reverse/cotangent.h"

#include <cmath>
#include <utility>

#include "compiler/analysis/reshapes.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

void apply_masks(Emitter& e, Cotangent& g, const MaskTest& test) {
  std::optional<Value> all;
  for (Mask& mask : g.masks) {
    if (mask.is_applied || !test(mask.holds)) continue;
    all = all ? e.apply(And, {*all, mask.holds}) : mask.holds;
    mask.is_applied = true;
  }
  if (all) g.value = e.masked(g.value, *all);
}

// The shape that a mask takes when its tile is reshaped, if each axis along which it varies stays whole.
std::optional<Shape> shape_after_reshape(const Shape& mask, const Shape& from, const Shape& to) {
  Shape result(to.size(), 1);
  for (int axis = 0; axis < std::ssize(mask); ++axis) {
    if (mask[axis] == 1) continue;
    const std::optional<int> kept = axis_after_reshape(from, axis, to);
    if (!kept) return std::nullopt;
    result[*kept] = mask[axis];
  }
  return result;
}

// Takes `c` out of `g c` or `(g c) x`, if it is a literal so near 1 that the rest is about as far from overflow.
std::optional<Value> take_constant(Emitter& e, Value& product, bool may_be_inner = true) {
  constexpr double kFarthest = 4;
  const Op* op = e.made_by<ir::Elementwise>(product);
  if (op == nullptr || !op->applies(Mul)) return std::nullopt;
  Value rest = op->lhs();
  if (const std::optional<Bits> bits = e.literal_of(op->rhs())) {
    const double size = std::abs(to_double(e.type_of(product).dtype, *bits));
    if (!(size >= 1 / kFarthest && size <= kFarthest)) return std::nullopt;
    product = rest;
    return op->rhs();
  }
  const std::optional<Value> constant = may_be_inner ? take_constant(e, rest, false) : std::nullopt;
  if (constant) product = e.apply(Mul, {rest, op->rhs()});
  return constant;
}

}  // namespace

bool varies_along(const Emitter& e, Value mask, int axis) { return !e.is_scalar(mask) && e.shape_of(mask)[axis] > 1; }

Cotangent only_where(Emitter& e, Cotangent g, Value condition) {
  if (const Op* repeat = e.made_by<ir::Broadcast>(condition)) condition = repeat->source();
  // The parts of a conjunction may vary along different axes, and so outlast different sums.
  if (const Op* both = e.made_by<ir::Elementwise>(condition); both != nullptr && both->applies(And))
    return only_where(e, only_where(e, std::move(g), both->lhs()), both->rhs());
  if (!e.is_all(condition, 1) && !g.has_mask(condition)) g.masks.push_back({condition});
  return g;
}

Cotangent applied(Emitter& e, Cotangent g) {
  apply_masks(e, g, [](Value) { return true; });
  return g;
}

Cotangent without_masks(Emitter& e, Cotangent g, const MaskTest& test) {
  apply_masks(e, g, test);
  std::erase_if(g.masks, [&](const Mask& mask) { return test(mask.holds); });
  return g;
}

Cotangent with_value(Cotangent g, Value value) {
  g.value = value;
  for (Mask& mask : g.masks) mask.is_applied = false;
  return g;
}

Cotangent sum(Emitter& e, Cotangent a, Cotangent b) {
  a = without_masks(e, std::move(a), [&](Value holds) { return !b.has_mask(holds); });
  b = without_masks(e, std::move(b), [&](Value holds) { return !a.has_mask(holds); });
  for (Mask& mask : a.masks) mask.is_applied &= std::ranges::find(b.masks, mask.holds, &Mask::holds)->is_applied;
  a.value = e.add(a.value, b.value);
  return a;
}

Cotangent sum_to(Emitter& e, Cotangent g, const Shape& shape) {
  Shape left = e.shape_of(g.value);
  // A constant factor costs less after the sum.
  const std::optional<Value> constant = left != shape ? take_constant(e, g.value) : std::nullopt;
  for (int axis = static_cast<int>(left.size()) - 1; axis >= 0; --axis) {
    if (left[axis] == (shape.empty() ? 1 : shape[axis])) continue;
    g = without_masks(e, std::move(g), [&](Value holds) { return varies_along(e, holds, axis); });
    left[axis] = 1;
    g.value = e.reshape(e.sum(g.value, axis), left);
  }
  if (constant) g.value = e.apply(Mul, {g.value, *constant});
  return reshaped(e, std::move(g), shape);
}

Cotangent reshaped(Emitter& e, Cotangent g, const Shape& shape) {
  const Shape from = e.shape_of(g.value);
  if (from == shape) return g;
  g.value = e.reshape(g.value, shape);
  for (Mask& mask : g.masks) {
    if (e.is_scalar(mask.holds)) continue;
    const std::optional<Shape> compact = shape_after_reshape(e.shape_of(mask.holds), from, shape);
    mask.holds = compact ? e.reshape(mask.holds, *compact) : e.reshape(e.broadcast(mask.holds, from), shape);
  }
  return g;
}

}  // namespace kiln::gradient
