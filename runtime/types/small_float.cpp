#include "runtime/types/small_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln {
namespace {

constexpr int kE8M0Bias = 127;
constexpr std::uint32_t kE8M0Nan = 0xFF;

// The nearest power of two to the magnitude, with ties going up.
std::uint32_t encode_e8m0(double value) {
  if (std::isnan(value)) return kE8M0Nan;
  return static_cast<std::uint32_t>(std::ilogb(std::clamp(std::abs(value), 0x1p-127, 0x1p127) / 0.75) + kE8M0Bias);
}

std::uint32_t sign_bit(DType type) { return 1U << (width_of(type) - 1); }

}  // namespace

double decode_small_float(DType type, std::uint32_t encoding) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  if (type == DType::E8M0) return encoding == kE8M0Nan ? nan : std::ldexp(1.0, static_cast<int>(encoding) - kE8M0Bias);
  const SmallFloatFormat format = format_of(type);
  const int fraction_bits = row_of(type).fraction_bits;
  const double sign = (encoding & sign_bit(type)) != 0 ? -1 : 1;
  const std::uint32_t magnitude = encoding & (sign_bit(type) - 1);
  if (format.has_infinity && magnitude == format.largest + 1) return sign * std::numeric_limits<double>::infinity();
  if (magnitude > format.largest || (format.has_one_zero() && encoding == format.nan)) return nan;
  const int binade = std::max(static_cast<int>(magnitude >> fraction_bits) - 1, 0);
  const int significand = static_cast<int>(magnitude) - (binade << fraction_bits);
  return sign * std::ldexp(significand, format.lowest_exponent + binade - fraction_bits);
}

std::uint32_t encode_small_float(DType type, double value) {
  if (type == DType::E8M0) return encode_e8m0(value);
  const SmallFloatFormat format = format_of(type);
  if (std::isnan(value)) return format.nan;
  const int fraction_bits = row_of(type).fraction_bits;
  const double magnitude = std::min(std::abs(value), 0x1p200);
  const int exponent =
      magnitude == 0 ? format.lowest_exponent : std::max(std::ilogb(magnitude), format.lowest_exponent);
  // A significand that rounds up to the next power of two carries into the exponent by itself.
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent)));
  const auto encoding =
      static_cast<std::uint32_t>(((exponent - format.lowest_exponent) << fraction_bits) + significand);
  if (encoding == 0 && format.has_one_zero()) return 0;
  return (std::signbit(value) ? sign_bit(type) : 0) | std::min(encoding, format.largest + (format.saturates ? 0 : 1));
}

}  // namespace kiln
