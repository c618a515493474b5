// Markstein's division. With r the correctly rounded reciprocal of y, and q = x r, the correctly rounded x / y is
// q - (q y - x) r, in two FMAs. That holds while no step overflows or underflows, so one branch around all of a
// thread's elements takes the general division if any of them is near an end of the range.

#include "compiler/gpu/lower/emit/divide.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace kiln::gpu {
namespace {

using enum ScalarOp;
constexpr DType kF32 = DType::F32;

// Between these a number is normal, with room to round.
constexpr double kLowest = 0x1p-125;
constexpr double kHighest = 0x1p125;
// The residual q y - x has digits down to 2^-47 of x, and none of them may be lost.
constexpr double kLowestDividend = 0x1p-100;

Reg number(Builder& b, double value) { return b.constant(kF32, from_double(kF32, value)); }
Reg magnitude(Builder& b, Reg x) { return b.apply(Abs, kF32, {x}); }
Reg negated(Builder& b, Reg x) { return b.apply(Neg, kF32, {x}); }

bool has_exact_reciprocal(const Builder& b, Reg divisor) {
  int exponent = 0;
  const double fraction = std::frexp(to_double(kF32, b.constant_of(divisor).value_or(0)), &exponent);
  return std::abs(fraction) == 0.5 && exponent > -126;
}

// An integer that rises with the magnitude, except that it is highest for 0, which is too common to be left out.
Reg rank_of(Builder& b, Reg x) { return b.sub(b.mul(b.bitcast(DType::U32, x), 2), 1); }

Reg are_in_range(Builder& b, const Regs& dividends, Reg divisor) {
  Reg lowest = rank_of(b, dividends[0]);
  Reg total = magnitude(b, dividends[0]);  // which bounds the largest, and costs less on old GPUs
  for (std::size_t i = 1; i < dividends.size(); ++i) {
    lowest = b.min(lowest, rank_of(b, dividends[i]));
    total = b.add(total, magnitude(b, dividends[i]));
  }
  const Reg size = magnitude(b, divisor);
  const Reg floor = rank_of(b, b.apply(Fma, kF32, {size, number(b, kLowest), number(b, kLowestDividend)}));
  return b.bit_and(b.bit_and(b.less(number(b, kLowest), size), b.less(size, number(b, kHighest))),
                   b.bit_and(b.less(floor, lowest), b.less(total, b.mul(size, number(b, kHighest)))));
}

// The sign comes last, since a correction by a negative reciprocal would turn -0 into 0.
Reg corrected_quotient(Builder& b, Reg dividend, Reg divisor) {
  const Reg size = magnitude(b, divisor);
  const Reg reciprocal = b.div(number(b, 1), size);
  const Reg estimate = b.mul(dividend, reciprocal);
  const Reg residual = b.apply(Fma, kF32, {estimate, size, negated(b, dividend)});
  const Reg quotient = b.apply(Fma, kF32, {residual, negated(b, reciprocal), estimate});
  return b.mul(quotient, b.select(b.less(divisor, number(b, 0)), number(b, -1), number(b, 1)));
}

}  // namespace

Regs divide(Builder& b, const Regs& dividends, const Regs& divisors) {
  const auto for_each_pair = [&](const auto& quotient) {
    Regs results(dividends.size());
    std::ranges::transform(dividends, divisors, results.begin(), quotient);
    return results;
  };
  const auto in_general = [&] { return for_each_pair([&](Reg x, Reg y) { return b.div(x, y); }); };

  std::map<Reg, Regs> by_divisor;
  for (std::size_t i = 0; i < dividends.size(); ++i) by_divisor[divisors[i]].push_back(dividends[i]);
  if (by_divisor.size() == 1 && has_exact_reciprocal(b, divisors[0]))
    return for_each_pair([&](Reg x, Reg y) { return b.mul(x, b.div(number(b, 1), y)); });
  if (by_divisor.size() == dividends.size()) return in_general();

  Reg is_usual = b.boolean(true);
  for (const auto& [divisor, sharers] : by_divisor) {
    b.div(number(b, 1), magnitude(b, divisor));  // Outside the branch, it can leave a loop.
    is_usual = b.bit_and(is_usual, are_in_range(b, sharers, divisor));
  }
  return b.branch(
      is_usual, [&] { return for_each_pair([&](Reg x, Reg y) { return corrected_quotient(b, x, y); }); }, in_general);
}

}  // namespace kiln::gpu
