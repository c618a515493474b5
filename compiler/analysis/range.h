#pragma once

#include <cstdint>
#include <span>

#include "runtime/types/scalar.h"

namespace kiln::gpu {

/// What is known of an integer or a `bool`. Of a `u64` only the trailing zeros are.
struct Range {
  std::int64_t min = INT64_MIN;
  std::int64_t max = INT64_MAX;
  int trailing_zeros = 0;

  static Range of(DType type);
  static Range exactly(DType type, Bits value);
  bool fits(DType type) const { return min >= of(type).min && max <= of(type).max; }
  bool is_multiple_of(std::int64_t power_of_two) const {
    return trailing_zeros >= 63 || (std::int64_t{1} << trailing_zeros) >= power_of_two;
  }
};

/// The range of an operation's result. `operand` is the type of its last operand.
Range range_of(ScalarOp op, DType result, DType operand, std::span<const Range> operands);

}  // namespace kiln::gpu
