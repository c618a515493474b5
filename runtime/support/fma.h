#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace kiln {

/// a b + c, rounded once.
template <typename T>
T fused_multiply_add(T a, T b, T c) {
#if defined(__MINGW32__) && defined(__x86_64__)
  // MinGW's `fma` rounds several times. In a wider type the product is exact, and a sum that is rounded to odd keeps
  // enough for the last rounding.
  using Wide = std::conditional_t<sizeof(T) == 4, double, __float128>;
  const Wide product = Wide{a} * b;
  const Wide sum = product + c;
  const Wide error = (product - (sum - (sum - product))) + (c - (sum - product));
  auto bits = std::bit_cast<std::conditional_t<sizeof(T) == 4, std::uint64_t, __uint128_t>>(sum);
  if ((error < 0 || error > 0) && bits % 2 == 0) bits = (error > 0) == (sum > 0) ? bits + 1 : bits - 1;
  return static_cast<T>(std::bit_cast<Wide>(bits));
#else
  return std::fma(a, b, c);
#endif
}

}  // namespace kiln
