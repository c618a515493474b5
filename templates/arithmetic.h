#pragma once

// The operations of the language that are more than an operator. docs/numerics.md gives their errors.

#ifdef __CUDACC__
#include "cuda.h"
#else
#include "hip.h"
#endif

namespace kiln {

/// opaque: hides a value from the optimiser. Below sm_70, NVRTC 12 turns the sign of an `i64`, spread and then masked,
// into a bit-field extraction that loses the spreading.
template <typename T>
KILN_DEVICE T opaque(T value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
  if constexpr (sizeof(T) == 8) asm("mov.b64 %0, %0;" : "+l"(value));
#endif
  return value;
}

/// modulo: with the sign of the divisor, or 0 if that is 0.
template <typename T>
KILN_DEVICE T modulo(T a, T b) {
  if constexpr (T(-1) < T(1)) {
    const T remainder = b == 0 || b == -1 ? 0 : a % b;
    return remainder != 0 && (remainder ^ b) < opaque(T(0)) ? remainder + b : remainder;
  } else {
    return b == 0 ? 0 : a % b;
  }
}

/// divide: rounds down, and gives 0 for a divisor of 0.
template <typename T>
KILN_DEVICE T divide(T a, T b) {
  if (b == 0) return 0;
  if constexpr (T(-1) < T(1)) {
    if (b == -1) return T(0 - u64(a));
    return a / b - (a % b != 0 && (a ^ b) < 0);
  } else {
    return a / b;
  }
}

/// divide_up: rounds up, and gives 0 for a divisor of 0.
template <typename T>
KILN_DEVICE T divide_up(T a, T b) {
  return divide(a, b) + (modulo(a, b) != 0);
}

/// float_modulo: with the sign of the divisor.
template <typename T>
KILN_DEVICE T float_modulo(T a, T b) {
  const T remainder = KILN_MATH(fmod)(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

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

/// precise_sigmoid: for `f64`.
KILN_DEVICE f64 precise_sigmoid(f64 x) { return 1 / (1 + KILN_MATH(exp)(-x)); }

/// precise_softplus: for `f64`.
KILN_DEVICE f64 precise_softplus(f64 x) {
  return maximum(x, 0.0) + KILN_MATH(log1p)(KILN_MATH(exp)(-KILN_MATH(fabs)(x)));
}

/// from_bf16: exact.
KILN_DEVICE f32 from_bf16(bf16 x) { return bit_cast<f32>(u32(x) << 16); }

/// from_f8e5m2: exact. It is the high byte of an `f16`.
KILN_DEVICE f32 from_f8e5m2(f8e5m2 x) { return from_f16(x << 8); }

/// from_f8e4m3: exact. Its fields fit those of an `f16`, whose exponent's bias is 8 more.
KILN_DEVICE f32 from_f8e4m3(f8e4m3 x) {
  const u32 magnitude = x & 0x7F;
  return from_f16(magnitude == 0x7F ? 0x7E00 : (x & 0x80) << 8 | magnitude << 7) * 256.f;
}

/// to_f8e4m3: rounds to the nearest, and saturates.
KILN_DEVICE f8e4m3 to_f8e4m3(f32 x) { return to_f8_emulated<3, 7>(x, 448.f); }

/// to_f8e5m2: rounds to the nearest, and saturates.
KILN_DEVICE f8e5m2 to_f8e5m2(f32 x) { return to_f8_emulated<2, 15>(x, 57344.f); }

}  // namespace kiln
