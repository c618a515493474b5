#pragma once

// The gradient of one value, with masks outside which it is zero by construction: where a `where` chose the other side,
// or a store left the position out. Such a zero must stay one, although the derivative that it meets may be NaN, as
// that of `log` is in the padding. So masks go along unapplied, and cost a select only where positions are added
// together.

#include <functional>
#include <vector>

#include "compiler/gradient/emitter.h"

namespace kiln::gradient {

struct Mask {
  Value holds{};            ///< a `bool` scalar, or a tile that broadcasts to the cotangent
  bool is_applied = false;  ///< The cotangent's value is 0 outside it already.
};

using MaskTest = std::function<bool(Value holds)>;

struct Cotangent {
  Value value{};  ///< of the widened type
  std::vector<Mask> masks;

  bool has_mask(Value holds) const { return std::ranges::count(masks, holds, &Mask::holds) != 0; }
};

bool varies_along(const Emitter& e, Value mask, int axis);

/// With one more mask.
Cotangent only_where(Emitter& e, Cotangent g, Value condition);
/// With every mask applied.
Cotangent applied(Emitter& e, Cotangent g);
/// With the masks that pass the test applied, and then forgotten.
Cotangent without_masks(Emitter& e, Cotangent g, const MaskTest& test);
/// With `value` in place of its own, which may be anything outside the masks.
Cotangent with_value(Cotangent g, Value value);

Cotangent sum(Emitter& e, Cotangent a, Cotangent b);
/// The transpose of a broadcast from `shape`.
Cotangent sum_to(Emitter& e, Cotangent g, const Shape& shape);
Cotangent reshaped(Emitter& e, Cotangent g, const Shape& shape);

}  // namespace kiln::gradient
