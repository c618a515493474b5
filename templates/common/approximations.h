#pragma once

// The approximate `f32` functions, whose errors docs/numerics.md gives. They are made of the vendor's `fast_exp2`,
// `fast_log2` and `fast_reciprocal`. The simulator includes this file too, after its models of those.

namespace kiln {

/// fast_divide: a product with the reciprocal, so that one divisor is inverted once.
KILN_DEVICE f32 fast_divide(f32 a, f32 b) {
  const f32 scale = KILN_MATH(fabs)(b) > 0x1p126f ? 0.25f : 1.f;  // or the reciprocal would be flushed
  return a * (fast_reciprocal(b * scale) * scale);
}

/// fast_exp: approximate.
KILN_DEVICE f32 fast_exp(f32 x) { return fast_exp2(x * 1.44269504f); }

/// fast_log: approximate.
KILN_DEVICE f32 fast_log(f32 x) { return fast_log2(x) * 0.693147181f; }

/// fast_log1p: a small x would be lost in 1 + x, so it takes the series.
KILN_DEVICE f32 fast_log1p(f32 x) {
  const f32 series = x * (1.f - x * (0.5f - x * (0.333333333f - x * 0.25f)));
  const f32 logarithm = fast_log(1.f + x);
  return KILN_MATH(fabs)(x) < 0.0625f ? series : logarithm;
}

/// fast_softplus: above 20 it is x to the last place.
KILN_DEVICE f32 fast_softplus(f32 x) {
  const f32 curve = fast_log1p(fast_exp(x));
  return x > 20.f ? x : curve;
}

/// fast_sigmoid: approximate.
KILN_DEVICE f32 fast_sigmoid(f32 x) { return fast_reciprocal(1.f + fast_exp2(x * -1.44269504f)); }

/// fast_tanh: the difference cancels near 0, so there it takes the series.
KILN_DEVICE f32 fast_tanh(f32 x) {
  const f32 square = x * x;
  const f32 series = x * (1.f - square * (0.333333333f - square * (0.133333333f - square * 0.0539682540f)));
  const f32 difference = 1.f - 2.f * fast_reciprocal(1.f + fast_exp2(x * 2.88539008f));
  return square < 0.0625f ? series : difference;
}

}  // namespace kiln
