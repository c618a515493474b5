#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/support/backend.h"

namespace kiln::test {

using Int = std::int64_t;
using Values = std::vector<double>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Whole numbers, whose sums and products are exact in any order.
inline HostTensor whole(DType type, const Extents& extents, std::uint64_t seed = 1, Strides strides = Strides::Rows) {
  const HostTensor numbers =
      HostTensor(DType::I32, extents).randomize(seed, is_float(type) || is_signed_integer(type) ? -4 : 0, 4);
  return HostTensor(type, extents, strides).fill(numbers.values());
}

inline HostTensor list(DType type, const Values& values) { return HostTensor(type, {std::ssize(values)}).fill(values); }

/// The sum of `term(n)` for `n` below `count`.
inline double total(Int count, const std::function<double(Int)>& term) {
  double sum = 0;
  for (Int n = 0; n < count; ++n) sum += term(n);
  return sum;
}

inline double real(Int value) { return static_cast<double>(value); }
inline Int integer(double value) { return static_cast<Int>(value); }

/// Twice the error of rounding a result to `type`, and room for `f32` arithmetic before that.
inline double tolerance_of(DType type) { return type == DType::BF16 ? 8e-3 : type == DType::F16 ? 1e-3 : 2e-5; }

}  // namespace kiln::test
