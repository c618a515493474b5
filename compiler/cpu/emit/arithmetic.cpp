#include "compiler/cpu/emit/arithmetic.h"

#include <algorithm>
#include <bit>

#include "runtime/abi/cpu_abi.h"
#include "runtime/support/fail.h"

namespace kiln::cpu {
namespace {

struct Division {
  Vec quotient;
  Vec remainder;
};

Division divide_rounding_down(const Vec& a, const Vec& b) {
  if (const std::int64_t known = b.known().value_or(0); known > 0 && std::has_single_bit(static_cast<Bits>(known))) {
    return {a >> std::countr_zero(static_cast<Bits>(known)), a & (known - 1)};
  }
  const bool is_signed = is_signed_integer(a.type);
  const Vec by_zero = equal(b, 0);
  const Vec by_minus_one = is_signed ? equal(b, -1) : a.builder->truth(false);  // the lowest dividend would trap
  const Vec divisor = select(by_zero | by_minus_one, 1, b);
  Vec quotient = a / divisor;
  Vec remainder = a - quotient * divisor;
  if (is_signed) {
    const Vec rounded_up = unequal(remainder, 0) & ((remainder ^ divisor) < 0);
    quotient = select(by_minus_one, -a, quotient - cast(rounded_up, a.type));
    remainder = select(rounded_up, remainder + divisor, remainder);
  }
  return {select(by_zero, 0, quotient), remainder};
}

Vec apply_to_integers(ScalarOp op, const Vec& a, const Vec& b) {
  switch (op) {
    case ScalarOp::Add: return a + b;
    case ScalarOp::Sub: return a - b;
    case ScalarOp::Mul: return a * b;
    case ScalarOp::Div: return divide_rounding_down(a, b).quotient;
    case ScalarOp::Mod: return divide_rounding_down(a, b).remainder;
    case ScalarOp::CeilDiv: {
      const auto [quotient, remainder] = divide_rounding_down(a, b);
      return quotient + cast(unequal(remainder, 0), a.type);
    }
    case ScalarOp::Abs: return select(a < 0, -a, a);
    case ScalarOp::Min: return lesser(a, b);
    case ScalarOp::Max: return greater(a, b);
    case ScalarOp::Shl: return a << (b & (width_of(a.type) - 1));
    case ScalarOp::Shr: return a >> (b & (width_of(a.type) - 1));
    case ScalarOp::And: return a & b;
    case ScalarOp::Or: return a | b;
    case ScalarOp::Xor: return a ^ b;
    case ScalarOp::Not: return ~a;
    default: bug("{} does not take {}", name_of(op), name_of(a.type));
  }
}

// SSE2 cannot round, but every sum at or above 2^(fraction bits) is a whole number.
Vec round_by_adding(ScalarOp op, const Vec& x) {
  const double whole = x.type == DType::F32 ? 0x1p23 : 0x1p52;
  Vec rounded = copy_sign(magnitude(x) + whole - whole, x);
  if (op == ScalarOp::Floor) rounded = select(rounded > x, rounded - 1, rounded);
  if (op == ScalarOp::Ceil) rounded = select(rounded < x, rounded + 1, rounded);
  return select(magnitude(x) < whole, copy_sign(rounded, x), x);
}

Vec round_to_whole(ScalarOp op, const Vec& x) {
  if (!x.builder->machine().has_rounding()) return round_by_adding(op, x);
  return intrinsic(op == ScalarOp::Floor ? "llvm.floor" : op == ScalarOp::Ceil ? "llvm.ceil" : "llvm.roundeven", {x});
}

Vec float_remainder(const Vec& a, const Vec& b) {
  if (a.type == DType::F64) return ask_host_where(a.builder->truth(true), a, ScalarOp::Mod, {a, b});
  // While the quotient is small, every step is exact in f64.
  const Vec dividend = cast(magnitude(a), DType::F64);
  const Vec divisor = cast(magnitude(b), DType::F64);
  const Vec quotient = round_to_whole(ScalarOp::Floor, dividend / divisor);
  const Vec left = copy_sign(cast(dividend - quotient * divisor, DType::F32), a);
  const Vec quick = select(unequal(left, 0) & ((left < 0) ^ (b < 0)), left + b, left);
  return ask_host_where(~(quotient < 0x1p24) | is_nan(left), quick, ScalarOp::Mod, {a, b});
}

Vec fused_multiply_add(const Vecs& operands) {
  const Vec& a = operands[0];
  if (a.builder->machine().has_fma()) return intrinsic("llvm.fma", operands);
  if (a.type == DType::F64) return ask_host_where(a.builder->truth(true), a, ScalarOp::Fma, operands);
  // The product is exact in f64. Rounding twice goes wrong only at a tie between two f32s, or among the subnormals.
  const Vec sum = cast(a, DType::F64) * cast(operands[1], DType::F64) + cast(operands[2], DType::F64);
  const Vec tie = equal(bitcast(sum, DType::U64) & 0x1FFFFFFF, 0x10000000);
  const Vec tiny = (magnitude(sum) < 0x1p-126) & unequal(sum, 0);
  return ask_host_where(tie | tiny, cast(sum, DType::F32), ScalarOp::Fma, operands);
}

Vec apply_to_floats(ScalarOp op, const Vecs& operands) {
  const Vec& a = operands.front();
  const Vec& b = operands.back();
  switch (op) {
    case ScalarOp::Add: return contractible(a + b);
    case ScalarOp::Sub: return contractible(a - b);
    case ScalarOp::Mul: return contractible(a * b);
    case ScalarOp::Div:
    case ScalarOp::FastDiv: return a / b;
    case ScalarOp::Mod: return float_remainder(a, b);
    case ScalarOp::Abs: return magnitude(a);
    case ScalarOp::Min: return select(is_nan(b), b, lesser(a, b));
    case ScalarOp::Max: return select(is_nan(b), b, greater(a, b));
    case ScalarOp::Fma: return fused_multiply_add(operands);
    case ScalarOp::Floor:
    case ScalarOp::Ceil:
    case ScalarOp::Round: return round_to_whole(op, a);
    default: return apply_function(precise_form(op), a);
  }
}

}  // namespace

Vec magnitude(const Vec& x) { return intrinsic("llvm.fabs", {x}); }

Vec copy_sign(const Vec& x, const Vec& sign) { return intrinsic("llvm.copysign", {x, sign}); }

Vec ask_host_where(const Vec& hard, const Vec& quick, ScalarOp op, const Vecs& operands) {
  Builder& builder = *quick.builder;
  const int lanes = std::ranges::max(operands, {}, &Vec::lanes).lanes;
  const auto ask = [&] {
    const Vec arrays = builder.stack_slot(3 * lanes * size_of(quick.type));
    for (int i = 0; i < std::ssize(operands); ++i) {
      store(offset(arrays, i * lanes, quick.type), splat(operands[i], lanes));
    }
    builder.call_service(offsetof(Services, evaluate),
                         {builder.integer(static_cast<int>(op)), builder.integer(static_cast<int>(quick.type)), arrays,
                          builder.integer(lanes)});
    return Vecs{select(hard, load(arrays, quick.type, lanes), quick)};
  };
  return builder.branch(any_lane(hard), ask, [&] { return Vecs{splat(quick, lanes)}; }, Builder::Odds::Rare)[0];
}

Vec apply(ScalarOp op, DType result, const Vecs& operands) {
  const Vec& a = operands.front();
  const Vec& b = operands.back();
  switch (op) {
    case ScalarOp::Select: return select(a, operands[1], b);
    case ScalarOp::Convert: return convert(a, result);
    case ScalarOp::Bitcast: return bitcast(a, result);
    case ScalarOp::Asm: return a;
    case ScalarOp::Neg: return -a;
    case ScalarOp::Eq: return equal(a, b);
    case ScalarOp::Ne: return unequal(a, b);
    case ScalarOp::Lt: return a < b;
    case ScalarOp::Le: return a <= b;
    default: return is_float(a.type) ? apply_to_floats(op, operands) : apply_to_integers(op, a, b);
  }
}

}  // namespace kiln::cpu
