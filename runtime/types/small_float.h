#pragma once

#include <cstdint>

#include "runtime/types/dtype.h"

namespace kiln {

/// Of any float narrower than `f32` but `e8m0`, which has only an exponent.
struct SmallFloatFormat {
  int lowest_exponent;    ///< of a normal number
  std::uint32_t largest;  ///< finite encoding
  bool has_infinity;      ///< as the encoding after `largest`; every later one is NaN
  bool saturates;
  std::uint32_t nan;  ///< what NaN becomes

  /// The FNUZ types spend the encoding of -0 on their one NaN.
  bool has_one_zero() const { return nan == 0x80; }
};

constexpr SmallFloatFormat format_of(DType type) {
  switch (type) {
    case DType::F4E2M1: return {0, 0x7, false, true, 0x7};
    case DType::F8E4M3: return {-6, 0x7E, false, true, 0x7F};
    case DType::F8E5M2: return {-14, 0x7B, true, true, 0x7F};
    case DType::F8E4M3FNUZ: return {-7, 0x7F, false, true, 0x80};
    case DType::F8E5M2FNUZ: return {-15, 0x7F, false, true, 0x80};
    case DType::F16: return {-14, 0x7BFF, true, false, 0x7FFF};
    default: return {-126, 0x7F7F, true, false, 0x7FFF};
  }
}

/// The value of an `f16`, `bf16` or `f8` encoding.
double decode_small_float(DType type, std::uint32_t encoding);

/// The nearest encoding, ties to even. The `f8` types saturate; the others overflow to infinity.
std::uint32_t encode_small_float(DType type, double value);

}  // namespace kiln
