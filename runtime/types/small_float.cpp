#include "runtime/types/small_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln {
namespace {

struct Format {
  int lowest_exponent;    // of a normal number
  std::uint32_t largest;  // finite encoding
  bool has_infinity;      // as the encoding after `largest`; every later one is NaN
  bool saturates;
};

Format format_of(DType type) {
  if (type == DType::F8E4M3) return {-6, 0x7E, false, true};
  if (type == DType::F8E5M2) return {-14, 0x7B, true, true};
  if (type == DType::F16) return {-14, 0x7BFF, true, false};
  return {-126, 0x7F7F, true, false};
}

std::uint32_t sign_bit(DType type) { return 1U << (width_of(type) - 1); }

}  // namespace

double decode_small_float(DType type, std::uint32_t encoding) {
  const Format format = format_of(type);
  const int fraction_bits = row_of(type).fraction_bits;
  const double sign = (encoding & sign_bit(type)) != 0 ? -1 : 1;
  const std::uint32_t magnitude = encoding & (sign_bit(type) - 1);
  if (format.has_infinity && magnitude == format.largest + 1) return sign * std::numeric_limits<double>::infinity();
  if (magnitude > format.largest) return std::numeric_limits<double>::quiet_NaN();
  const int binade = std::max(static_cast<int>(magnitude >> fraction_bits) - 1, 0);
  const int significand = static_cast<int>(magnitude) - (binade << fraction_bits);
  return sign * std::ldexp(significand, format.lowest_exponent + binade - fraction_bits);
}

std::uint32_t encode_small_float(DType type, double value) {
  if (std::isnan(value)) return sign_bit(type) - 1;
  const Format format = format_of(type);
  const int fraction_bits = row_of(type).fraction_bits;
  const double magnitude = std::min(std::abs(value), 0x1p200);
  const int exponent =
      magnitude == 0 ? format.lowest_exponent : std::max(std::ilogb(magnitude), format.lowest_exponent);
  // A significand that rounds up to the next power of two carries into the exponent by itself.
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent)));
  const auto encoding =
      static_cast<std::uint32_t>(((exponent - format.lowest_exponent) << fraction_bits) + significand);
  return (std::signbit(value) ? sign_bit(type) : 0) | std::min(encoding, format.largest + (format.saturates ? 0 : 1));
}

}  // namespace kiln
