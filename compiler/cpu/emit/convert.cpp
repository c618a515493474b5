#include <cmath>

#include "compiler/cpu/emit/arithmetic.h"
#include "runtime/types/small_float.h"

namespace kiln::cpu {
namespace {

constexpr int kF32FractionBits = 23;
constexpr int kF32Bias = 127;
constexpr int kF32Infinity = 0x7F800000;
constexpr int kF32Nan = 0x7FC00000;

// Of f16 or an f8 type.
struct Format : SmallFloatFormat {
  explicit Format(DType type)
      : SmallFloatFormat(format_of(type)),
        fraction_bits(row_of(type).fraction_bits),
        bias(1 - lowest_exponent),
        sign_bit(width_of(type) - 1) {}

  int fraction_bits;
  int bias;
  int sign_bit;

  int dropped_bits() const { return kF32FractionBits - fraction_bits; }
  int rebias() const { return (kF32Bias - bias) << kF32FractionBits; }
  double smallest() const { return std::ldexp(1.0, 1 - bias - fraction_bits); }
};

// The lowest, 2^-127, is a subnormal `f32`.
Vec decode_e8m0(const Vec& bits) {
  return bitcast(select(equal(bits, 0xFF), kF32Nan, greater(bits << kF32FractionBits, 1 << 22)), DType::F32);
}

Vec encode_e8m0(const Vec& x) {
  const Vec size = bitcast(magnitude(x), DType::U32);
  const Vec nearest = select(size < (3 << 21), 0, lesser((size + (1 << 22)) >> kF32FractionBits, 0xFE));
  return cast(select(is_nan(x), 0xFF, nearest), DType::E8M0);
}

Vec decode(const Vec& x) {
  if (x.type == DType::F16 && x.builder->machine().converts_f16()) return cast_half(x);
  const Vec bits = cast(x, DType::I32);
  if (x.type == DType::BF16) return bitcast(bits << 16, DType::F32);
  if (x.type == DType::E8M0) return decode_e8m0(bits);
  const Format format(x.type);
  const Vec size = bits & ((1 << format.sign_bit) - 1);
  const Vec subnormal = bitcast(cast(size, DType::F32) * format.smallest(), DType::I32);
  Vec wide = select(size < (1 << format.fraction_bits), subnormal, (size << format.dropped_bits()) + format.rebias());
  wide = select(size > format.largest, kF32Nan, wide);
  if (format.has_one_zero()) wide = select(equal(bits, format.nan), kF32Nan, wide);
  if (format.has_infinity) wide = select(equal(size, format.largest + 1), kF32Infinity, wide);
  return bitcast(wide | (bits ^ size) << (31 - format.sign_bit), DType::F32);
}

Vec shift_rounding_to_even(const Vec& bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + (bits >> count & 1)) >> count;
}

Vec encode(const Vec& x, DType to) {
  if (to == DType::F16 && x.builder->machine().converts_f16()) return cast_half(x);
  const Vec bits = bitcast(x, DType::U32);
  if (to == DType::BF16) return cast(select(is_nan(x), 0x7FFF, shift_rounding_to_even(bits, 16)), to);
  if (to == DType::E8M0) return encode_e8m0(x);
  const Format format(to);
  const Vec size = magnitude(x);
  // The last place of this number is the format's smallest step, so adding it rounds a subnormal.
  const Vec pivot = Operand(format.smallest() * 0x1p23).like(x);
  const Vec subnormal = bitcast(size + pivot, DType::I32) - bitcast(pivot, DType::I32);
  const Vec normal = shift_rounding_to_even(bitcast(size, DType::I32) - format.rebias(), format.dropped_bits());
  const std::uint32_t overflow = format.largest + (format.saturates ? 0 : 1);
  const Vec narrow = select(size < std::ldexp(1.0, 1 - format.bias), subnormal, lesser(normal, overflow));
  Vec sign = cast(bits >> 31 << format.sign_bit, DType::I32);
  if (format.has_one_zero()) sign = select(equal(narrow, 0), 0, sign);
  return cast(select(is_nan(x), format.nan, narrow | sign), to);
}

Vec truncate_saturating(const Vec& x, DType to) {
  const bool is_signed = is_signed_integer(to);
  const int magnitude_bits = width_of(to) - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1.0, magnitude_bits);
  const Vec too_high = x >= limit;
  const Vec in_range = select(too_high | is_nan(x), 0, greater(x, is_signed ? -limit : 0));
  return cast(select(too_high, ~Bits{0} >> (64 - magnitude_bits), cast(in_range, widened(to))), to);
}

// LLVM 19 converts such a vector for AArch64 by way of f64, which rounds twice.
Vec long_integers_to_f32(const Vec& x) {
  Vecs lanes;
  for (int lane = 0; lane < x.lanes; ++lane) lanes.push_back(cast(lane_of(x, lane), DType::F32));
  return join_lanes(lanes);
}

}  // namespace

Vec convert(const Vec& x, DType to) {
  if (x.type == to) return x;
  if (is_float(x.type) && size_of(x.type) < 4) return convert(decode(x), to);
  if (is_float(to) && size_of(to) < 4) return encode(convert(x, DType::F32), to);
  if (to == DType::Bool) return unequal(x, 0);
  if (to == DType::F32 && is_integer(x.type) && size_of(x.type) == 8 && x.builder->machine().is_arm()) {
    return long_integers_to_f32(x);
  }
  return is_float(x.type) && !is_float(to) ? truncate_saturating(x, to) : cast(x, to);
}

}  // namespace kiln::cpu
