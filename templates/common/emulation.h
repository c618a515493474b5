#pragma once

// Stand-ins, exact to the bit, for instructions that some GPUs lack.

#include "templates/common/base.h"

namespace kiln {

/// dot4_emulated: c plus the products of the bytes of a and b, taken as A and B.
template <typename A, typename B>
KILN_DEVICE i32 dot4_emulated(u32 a, u32 b, i32 c) {
  u32 sum = c;
#pragma unroll
  for (int shift = 0; shift < 32; shift += 8) sum += A(a >> shift) * B(b >> shift);
  return sum;
}

/// drop_bits: shifts right, rounding to the nearest and ties to even.
template <int kCount>
KILN_DEVICE u32 drop_bits(u32 bits) {
  return (bits + (1u << (kCount - 1)) - 1 + (bits >> kCount & 1)) >> kCount;
}

/// to_bf16_emulated: rounds to the nearest.
KILN_DEVICE bf16 to_bf16_emulated(f32 x) { return x != x ? 0x7FFF : drop_bits<16>(bit_cast<u32>(x)); }

/// to_f8_emulated: rounds to the nearest, and saturates at `largest`.
template <int kFraction, int kBias>
KILN_DEVICE u8 to_f8_emulated(f32 x, f32 largest) {
  const u32 bits = bit_cast<u32>(x);
  const u32 magnitude = minimum(bits & 0x7FFFFFFF, bit_cast<u32>(largest));
  const u32 normal = drop_bits<23 - kFraction>(magnitude) - ((127 - kBias) << kFraction);
  // The last place of the addend is worth the smallest subnormal, so the addition does the rounding.
  const u32 subnormal = bit_cast<u32>(bit_cast<f32>(magnitude) + f32(1 << (24 - kBias - kFraction)));
  return x != x ? 0x7F : (bits >> 24 & 0x80) | (magnitude < (128 - kBias) << 23 ? subnormal : normal);
}

/// saturate: a float to an integer type, toward zero. NaN gives 0.
template <typename Integer, typename Float>
KILN_DEVICE Integer saturate(Float x) {
  constexpr bool is_signed = Integer(-1) < Integer(1);
  constexpr Integer highest = ~0ull >> (64 - 8 * sizeof(Integer) + is_signed);
  constexpr Integer lowest = is_signed ? -1 - i64(highest) : 0;
  return x != x ? 0 : x >= Float(highest) ? highest : x <= Float(lowest) ? lowest : Integer(x);
}

}  // namespace kiln
