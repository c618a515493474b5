#include "compiler/analysis/range.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kiln::gpu {
namespace {

constexpr Range kUnknown;

bool is_ordered(DType type) { return !is_float(type) && type != DType::U64; }
bool is_exact(const Range& range) { return range.min == range.max; }

// For operations that take their extremes at the extremes of their operands.
Range from_corners(ScalarOp op, const Range& a, const Range& b) {
  Range result{INT64_MAX, INT64_MIN};
  for (const std::int64_t x : {a.min, a.max}) {
    for (const std::int64_t y : {b.min, b.max}) {
      const double left = std::abs(static_cast<double>(x));
      const double right = std::abs(static_cast<double>(y));
      const bool grows = op == ScalarOp::Add || op == ScalarOp::Sub || op == ScalarOp::Mul;
      if (grows && (op == ScalarOp::Mul ? left * right : left + right) > 0x1.8p62) return kUnknown;
      const auto corner =
          static_cast<std::int64_t>(evaluate(op, DType::I64, DType::I64, static_cast<Bits>(x), static_cast<Bits>(y)));
      result = {std::min(result.min, corner), std::max(result.max, corner)};
    }
  }
  return result;
}

Range truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

Range bounds_of(ScalarOp op, DType type, const Range& a, const Range& b) {
  const bool is_shift = is_exact(b) && b.min >= 0 && b.min < std::min(width_of(type), 62);
  const bool disjoint = a.max < b.min || b.max < a.min;
  switch (op) {
    case ScalarOp::Add:
    case ScalarOp::Sub:
    case ScalarOp::Mul:
    case ScalarOp::Min:
    case ScalarOp::Max: return from_corners(op, a, b);
    case ScalarOp::Div:
    case ScalarOp::CeilDiv:
      if (b.min > 0) return from_corners(op, a, b);
      return a.min >= 0 && b.min == 0 ? Range{0, a.max} : kUnknown;
    case ScalarOp::Mod: return b.min >= 0 ? Range{0, std::max<std::int64_t>(b.max - 1, 0)} : kUnknown;
    case ScalarOp::Neg: return from_corners(ScalarOp::Sub, {0, 0}, a);
    case ScalarOp::Shl:
      return is_shift ? from_corners(ScalarOp::Mul, a, Range::exactly(DType::I64, Bits{1} << b.min)) : kUnknown;
    case ScalarOp::Shr: return is_shift ? from_corners(op, a, b) : kUnknown;
    case ScalarOp::And:
      if (a.min < 0 && b.min < 0) return kUnknown;
      return {0, std::min(a.min < 0 ? INT64_MAX : a.max, b.min < 0 ? INT64_MAX : b.max)};
    case ScalarOp::Or:
    case ScalarOp::Xor: {
      if (a.min < 0 || b.min < 0) return kUnknown;
      const auto all_ones =
          static_cast<std::int64_t>((Bits{1} << std::bit_width(static_cast<Bits>(a.max | b.max))) - 1);
      return {0, std::min(all_ones, from_corners(ScalarOp::Add, a, b).max)};
    }
    case ScalarOp::Lt: return truth(a.max < b.min, a.min >= b.max);
    case ScalarOp::Le: return truth(a.max <= b.min, a.min > b.max);
    case ScalarOp::Eq: return truth(false, disjoint);
    case ScalarOp::Ne: return truth(disjoint, false);
    case ScalarOp::Convert:
    case ScalarOp::Bitcast: return a;
    default: return kUnknown;
  }
}

int trailing_zeros_of(ScalarOp op, DType type, const Range& a, const Range& b) {
  const int shift = is_exact(b) && b.min >= 0 && b.min < width_of(type) ? static_cast<int>(b.min) : -1;
  switch (op) {
    case ScalarOp::Add:
    case ScalarOp::Sub:
    case ScalarOp::Mod:
    case ScalarOp::Min:
    case ScalarOp::Max:
    case ScalarOp::Or:
    case ScalarOp::Xor: return std::min(a.trailing_zeros, b.trailing_zeros);
    case ScalarOp::Mul: return a.trailing_zeros + b.trailing_zeros;
    case ScalarOp::And: return std::max(a.trailing_zeros, b.trailing_zeros);
    case ScalarOp::Shl: return a.trailing_zeros + std::max(shift, 0);
    case ScalarOp::Shr: return shift < 0 ? 0 : std::max(a.trailing_zeros - shift, 0);
    case ScalarOp::Div:
    case ScalarOp::CeilDiv: {
      const bool is_shift = is_exact(b) && b.min > 0 && std::has_single_bit(static_cast<Bits>(b.min));
      return is_shift ? std::max(a.trailing_zeros - std::countr_zero(static_cast<Bits>(b.min)), 0) : 0;
    }
    case ScalarOp::Neg:
    case ScalarOp::Abs:
    case ScalarOp::Convert:
    case ScalarOp::Bitcast: return a.trailing_zeros;
    default: return 0;
  }
}

}  // namespace

Range Range::of(DType type) {
  if (type == DType::Bool) return {0, 1};
  if (is_float(type) || size_of(type) == 8) return kUnknown;
  const std::int64_t count = std::int64_t{1} << width_of(type);
  return is_signed_integer(type) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

Range Range::exactly(DType type, Bits value) {
  if (is_float(type)) return kUnknown;
  Range range = is_ordered(type) ? Range{static_cast<std::int64_t>(value), static_cast<std::int64_t>(value)} : kUnknown;
  range.trailing_zeros = std::countr_zero(value);
  return range;
}

Range range_of(ScalarOp op, DType result, DType operand, std::span<const Range> operands) {
  if (is_float(result) || is_float(operand)) return Range::of(result);
  const Range& b = operands.back();
  if (op == ScalarOp::Select) {
    const Range& a = operands[1];
    return {std::min(a.min, b.min), std::max(a.max, b.max), std::min(a.trailing_zeros, b.trailing_zeros)};
  }
  Range range = is_ordered(result) && is_ordered(operand) ? bounds_of(op, operand, operands[0], b) : kUnknown;
  if (!range.fits(result)) range = Range::of(result);  // it may have wrapped around
  range.trailing_zeros = result == DType::Bool ? 0 : std::min(trailing_zeros_of(op, operand, operands[0], b), 64);
  return range;
}

}  // namespace kiln::gpu
