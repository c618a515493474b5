#pragma once

// The operations of the language that are more than an operator.

#ifdef __CUDACC__
#include "templates/cuda/cuda.h"
#else
#include "templates/hip/hip.h"
#endif

#include "templates/common/approximations.h"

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

/// modulo_unbranched: `modulo` on `u32`.
KILN_DEVICE u32 modulo_unbranched(u32 a, u32 b) { return a % (b == 0 ? 1 : b); }

/// divide_unbranched: `divide` on `u32`. It shares its work with the remainder.
KILN_DEVICE u32 divide_unbranched(u32 a, u32 b) { return a / (b == 0 ? 1 : b) * (b != 0); }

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

/// from_f8e4m3fnuz: exact. Its fields fit those of an `f16`, whose exponent's bias is 7 more.
KILN_DEVICE f32 from_f8e4m3fnuz(f8e4m3fnuz x) {
  return from_f16(x == 0x80 ? 0x7E00 : (x & 0x80) << 8 | (x & 0x7F) << 7) * 128.f;
}

/// from_f8e5m2fnuz: exact. In an `f16` its highest exponent would mean infinity, so that goes by way of a lower one.
KILN_DEVICE f32 from_f8e5m2fnuz(f8e5m2fnuz x) {
  const bool is_highest = (x & 0x7C) == 0x7C;
  return from_f16(x == 0x80 ? 0x7E00 : (x - 4 * is_highest) << 8) * (is_highest ? 1.f : 0.5f);
}

/// to_fnuz: from an encoding that has -0.
KILN_DEVICE u8 to_fnuz(f32 x, u8 encoding) { return x != x ? 0x80 : encoding == 0x80 ? 0 : encoding; }

/// to_f8e4m3fnuz: rounds to the nearest, and saturates.
KILN_DEVICE f8e4m3fnuz to_f8e4m3fnuz(f32 x) { return to_fnuz(x, to_f8_emulated<3, 8>(x, 240.f)); }

/// to_f8e5m2fnuz: rounds to the nearest, and saturates.
KILN_DEVICE f8e5m2fnuz to_f8e5m2fnuz(f32 x) { return to_fnuz(x, to_f8_emulated<2, 16>(x, 57344.f)); }

/// from_e8m0: exact. The lowest, 2^-127, is a subnormal `f32`.
KILN_DEVICE f32 from_e8m0(e8m0 x) { return bit_cast<f32>(u32(x) << 23 | (x == 0 || x == 0xFF ? 1 << 22 : 0)); }

/// to_e8m0: the nearest power of two to the magnitude, with ties going up. It saturates.
KILN_DEVICE e8m0 to_e8m0(f32 x) {
  const u32 size = bit_cast<u32>(x) & 0x7FFFFFFF;
  return x != x ? 0xFF : size < 3 << 21 ? 0 : minimum((size + (1 << 22)) >> 23, 0xFEu);
}

}  // namespace kiln
