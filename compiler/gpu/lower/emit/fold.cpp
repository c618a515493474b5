// The builder's algebra: what it does instead of emitting an instruction as asked.

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "compiler/gpu/thread_ir/builder.h"

namespace kiln::gpu {
namespace {

bool commutes(ScalarOp op) {
  return op == ScalarOp::Add || op == ScalarOp::Mul || op == ScalarOp::And || op == ScalarOp::Or || op == ScalarOp::Xor;
}

bool divides(ScalarOp op) { return op == ScalarOp::Div || op == ScalarOp::Mod || op == ScalarOp::CeilDiv; }

}  // namespace

Reg Builder::apply(ScalarOp op, DType result, Regs operands) {
  const DType type = type_of(operands.back());
  if (std::ranges::all_of(operands, [&](Reg reg) { return constant_of(reg).has_value(); })) {
    std::array<Bits, 3> values = {};
    std::ranges::transform(operands, values.begin(), [&](Reg reg) { return *constant_of(reg); });
    return constant(result, evaluate(op, result, type, values[0], values[1], values[2]));
  }
  if (commutes(op) && constant_of(operands[0])) std::swap(operands[0], operands[1]);

  std::array<Range, 3> ranges;
  std::ranges::transform(operands, ranges.begin(), [&](Reg reg) { return range(reg); });
  const Range known = range_of(op, result, type, std::span(ranges).first(operands.size()));
  if (known.min == known.max) return constant(result, static_cast<Bits>(known.min));

  std::optional<Reg> folded;
  if (op == ScalarOp::Convert || op == ScalarOp::Bitcast) {
    folded = fold_conversion(op, result, operands[0]);
  } else if (op == ScalarOp::Select) {
    folded = fold_select(operands[0], operands[1], operands[2]);
  } else if (operands.size() == 2 && !is_float(type)) {
    folded = fold_identity(op, operands[0], operands[1]);
  }
  if (!folded && type == DType::I64) folded = narrow(op, result, operands, known);
  if (!folded && divides(op) && is_signed_integer(type)) folded = reduce_division(op, operands[0], operands[1]);
  if (!folded) folded = pure(inst::Compute{op}, {Expression::Kind::Compute, result, static_cast<int>(op)}, operands);
  return assume(*folded, known);
}

std::pair<Reg, std::int64_t> Builder::split_offset(Reg reg, int depth) const {
  constexpr Range kSmall{-(1 << 20), 1 << 20};
  const auto is_within = [&](Reg part, const Range& bounds) {
    return bounds.min <= range(part).min && range(part).max <= bounds.max;
  };
  const Expression made = definition(reg);
  const Reg source = made.operands[0];
  if (made.is(ScalarOp::Convert) && type_of(source) == DType::I32 && type_of(reg) == DType::I64) {
    const auto [base, offset] = split_offset(source, depth);
    if (offset != 0 && is_within(base, {INT32_MIN - kSmall.min, INT32_MAX - kSmall.max})) return {base, offset};
  }
  if ((made.is(ScalarOp::Add) || made.is(ScalarOp::Sub)) && is_signed_integer(type_of(reg)) &&
      constant_of(made.operands[1]) && is_within(made.operands[1], kSmall)) {
    const std::int64_t own = range(made.operands[1]).min * (made.is(ScalarOp::Add) ? 1 : -1);
    // A span's limit is its shifted start plus its extent.
    const auto [base, offset] = depth > 0 ? split_offset(source, depth - 1) : std::pair(source, std::int64_t{0});
    return std::abs(offset + own) <= kSmall.max && type_of(base) == type_of(reg) ? std::pair(base, offset + own)
                                                                                 : std::pair(source, own);
  }
  return {reg, 0};
}

std::optional<Builder::Byte> Builder::as_byte(Reg reg) {
  constexpr std::int64_t kEachByte = 0x01010101;
  const DType type = type_of(reg);
  const Expression made = definition(reg);
  const Reg source = made.operands[0];
  if (!is_integer(type)) return std::nullopt;
  if (made.kind == Expression::Kind::Unpack && size_of(type) == 1 && type_of(source) == DType::U32)
    return Byte{source, made.detail, is_signed_integer(type)};
  const bool is_field = (made.is(ScalarOp::And) || made.is(ScalarOp::Shr)) && constant_of(made.operands[1]);
  std::optional<Byte> byte = is_field || made.is(ScalarOp::Convert) ? as_byte(source) : std::nullopt;
  if (!byte) return std::nullopt;
  if (!is_field) {
    if (size_of(type) == 1) byte->is_signed = is_signed_integer(type);
    return byte->is_signed && !is_signed_integer(type) ? std::nullopt : byte;
  }
  const Bits operand = *constant_of(made.operands[1]);
  if (made.is(ScalarOp::And) && operand <= 0xFF)
    return Byte{bit_and(byte->word, static_cast<std::int64_t>(operand) * kEachByte), byte->part};
  if (made.is(ScalarOp::And) || operand > 7 || byte->is_signed) return std::nullopt;
  const Reg shifted = binary(ScalarOp::Shr, byte->word, static_cast<std::int64_t>(operand));
  return Byte{bit_and(shifted, (0xFF >> operand) * kEachByte), byte->part};
}

std::optional<Reg> Builder::fold_conversion(ScalarOp op, DType result, Reg operand) {
  const DType type = type_of(operand);
  if (type == result) return operand;
  const Expression inner = definition(operand);
  if (!inner.is(op)) return std::nullopt;
  const Reg source = inner.operands[0];
  if (op == ScalarOp::Bitcast) return bitcast(result, source);
  const bool all_exact = !is_float(type_of(source)) && !is_float(type) && !is_float(result);
  if (all_exact && type != DType::U64 && type_of(source) != DType::U64 && range(source).fits(type)) {
    return convert(result, source);
  }
  return std::nullopt;
}

std::optional<Reg> Builder::fold_select(Reg condition, Reg a, Reg b) {
  if (is_true(condition) || a == b) return a;
  if (is_false(condition)) return b;
  if (type_of(a) == DType::Bool && is_false(b)) return bit_and(condition, a);
  // x <= y ? a : (y < x ? c : d) never gives d. The last part of a concatenation has this form.
  const Expression test = definition(condition);
  const Expression other = definition(b);
  if (!test.is(ScalarOp::Le) || is_float(type_of(test.operands[0])) || !other.is(ScalarOp::Select)) return std::nullopt;
  const Expression opposite = definition(other.operands[0]);
  if (opposite.is(ScalarOp::Lt) && opposite.operands[0] == test.operands[1] && opposite.operands[1] == test.operands[0])
    return select(condition, a, other.operands[1]);
  return std::nullopt;
}

std::optional<std::pair<Reg, Bits>> Builder::split_remainder(Reg reg, Bits unit, int depth) {
  if (const std::optional<Bits> bits = constant_of(reg))
    return std::pair(constant(type_of(reg), *bits & -unit), *bits % unit);
  if (range(reg).is_multiple_of(static_cast<std::int64_t>(unit))) return std::pair(reg, Bits{0});
  const Expression made = definition(reg);
  const bool converts = made.is(ScalarOp::Convert) && is_integer(type_of(made.operands[0]));
  if (depth == 0 || !(converts || made.is(ScalarOp::Add))) return std::nullopt;
  const auto left = split_remainder(made.operands[0], unit, depth - 1);
  if (!left) return std::nullopt;
  if (converts) return std::pair(convert(type_of(reg), left->first), left->second);
  const auto right = split_remainder(made.operands[1], unit, depth - 1);
  if (!right || left->second + right->second >= unit) return std::nullopt;
  return std::pair(add(left->first, right->first), left->second + right->second);
}

std::optional<Reg> Builder::fold_identity(ScalarOp op, Reg a, Reg b) {
  const DType type = type_of(a);
  const std::optional<Bits> right = constant_of(b);
  const Bits all_ones = type == DType::Bool ? 1 : normalize(type, ~Bits{0});
  const auto never_above = [&](Reg x, Reg y) { return x == y || (type != DType::U64 && range(x).max <= range(y).min); };
  // Neighbours that a shift makes equal share what follows it.
  if (op == ScalarOp::Shr && right && *right > 0 && *right < 8) {
    if (const auto parts = split_remainder(a, Bits{1} << *right); parts && parts->second != 0)
      return binary(op, parts->first, b);
  }
  switch (op) {
    case ScalarOp::Sub:
      if (a == b) return constant(type, 0);
      if (const Expression sum = definition(a); sum.is(ScalarOp::Add) && sum.operands[0] == b) return sum.operands[1];
      [[fallthrough]];
    case ScalarOp::Add:
    case ScalarOp::Xor:
    case ScalarOp::Shl:
    case ScalarOp::Shr:
      if (right == Bits{0}) return a;
      break;
    case ScalarOp::Mul:
    case ScalarOp::Div:
    case ScalarOp::CeilDiv:
      if (right == Bits{1}) return a;
      break;
    case ScalarOp::Or:
      if (right == Bits{0} || a == b) return a;
      if (right == all_ones) return b;
      break;
    case ScalarOp::And:
      if (right == all_ones || a == b) return a;
      if (right && std::cmp_less_equal(std::bit_width(*right), range(a).trailing_zeros)) return constant(type, 0);
      if (right && std::has_single_bit(*right + 1) && range(a).min >= 0 && never_above(a, b)) return a;
      break;
    case ScalarOp::Min:
    case ScalarOp::Max:
      if (never_above(a, b)) return op == ScalarOp::Min ? a : b;
      if (never_above(b, a)) return op == ScalarOp::Min ? b : a;
      break;
    default: break;
  }
  return std::nullopt;
}

// Signed division that rounds down needs fix-ups, which unsigned division and shifts do not.
std::optional<Reg> Builder::reduce_division(ScalarOp op, Reg a, Reg b) {
  const DType type = type_of(a);
  if (range(b).min < 0) return std::nullopt;
  const std::optional<Bits> divisor = constant_of(b);
  if (op == ScalarOp::CeilDiv) {
    if (!divisor || range(a).max > Range::of(type).max - range(b).max) return std::nullopt;
    return div(add(a, sub(b, 1)), b);
  }
  if (divisor && std::has_single_bit(*divisor)) {
    return op == ScalarOp::Mod ? bit_and(a, sub(b, 1)) : binary(ScalarOp::Shr, a, std::countr_zero(*divisor));
  }
  if (range(a).min < 0) return std::nullopt;
  const DType natural = unsigned_of_size(size_of(type));
  return convert(type, apply(op, natural, {convert(natural, a), convert(natural, b)}));
}

std::optional<Reg> Builder::narrow(ScalarOp op, DType result, const Regs& operands, const Range& known) {
  const bool shifts = op == ScalarOp::Shl || op == ScalarOp::Shr;
  if (op == ScalarOp::Convert || op == ScalarOp::Bitcast || !known.fits(DType::I32)) return std::nullopt;
  if (shifts && (range(operands[1]).min < 0 || range(operands[1]).max > 31)) return std::nullopt;
  if (!std::ranges::all_of(operands, [&](Reg reg) { return range(reg).fits(DType::I32); })) return std::nullopt;
  Regs narrowed = operands;
  for (Reg& reg : narrowed) {
    if (type_of(reg) == DType::I64) reg = convert(DType::I32, reg);
  }
  return convert(result, apply(op, result == DType::I64 ? DType::I32 : result, narrowed));
}

// The value of `type` that an `f32` was widened from, or that equals it.
std::optional<Reg> Builder::narrow_source(DType type, Reg wide) {
  if (const std::optional<Bits> bits = constant_of(wide)) {
    const Reg rounded = convert(type, wide);
    return constant_of(convert(DType::F32, rounded)) == bits ? std::optional(rounded) : std::nullopt;
  }
  const Expression widened = definition(wide);
  if (widened.is(ScalarOp::Convert) && type_of(widened.operands[0]) == type) return widened.operands[0];
  return std::nullopt;
}

// `f32` has over twice the digits of either type, so one operation gives the same bits whether or not it is rounded to
// `f32` on the way.
std::optional<Reg> Builder::compute_pair(DType type, Reg low, Reg high) {
  const std::array halves = {definition(low), definition(high)};
  const auto op = static_cast<ScalarOp>(halves[0].detail);
  const bool has_instruction = op == ScalarOp::Add || op == ScalarOp::Sub || op == ScalarOp::Mul;
  if (!computes_pairs_ || !has_instruction || !halves[0].is(op) || !halves[1].is(op)) return std::nullopt;
  std::array<Regs, 2> sides;
  for (const Expression& half : halves) {
    for (std::size_t side = 0; side < sides.size(); ++side) {
      const std::optional<Reg> source = narrow_source(type, half.operands[side]);
      if (!source) return std::nullopt;
      sides[side].push_back(*source);
    }
  }
  return pure(inst::ComputePair{op, type},
              {Expression::Kind::ComputePair, DType::U32, 2 * halves[0].detail + (type == DType::F16 ? 1 : 0)},
              {pack(DType::U32, sides[0]), pack(DType::U32, sides[1])});
}

Reg Builder::pack(DType whole, const Regs& parts) {
  if (parts.size() == 1) return bitcast(whole, parts[0]);
  const DType type = type_of(parts[0]);
  const Reg first_source = definition(parts[0]).operands[0];
  bool all_constant = true;
  bool undoes_unpack = true;
  bool all_rounded = parts.size() == 2 && (type == DType::F16 || type == DType::BF16);
  Bits bits = 0;
  for (int i = 0; i < std::ssize(parts); ++i) {
    const Expression part = definition(parts[i]);
    all_constant = all_constant && constant_of(parts[i]);
    undoes_unpack =
        undoes_unpack && part.kind == Expression::Kind::Unpack && part.detail == i && part.operands[0] == first_source;
    all_rounded = all_rounded && part.is(ScalarOp::Convert) && type_of(part.operands[0]) == DType::F32;
    bits |= normalize(unsigned_of_size(size_of(type)), constant_of(parts[i]).value_or(0)) << (width_of(type) * i);
  }
  if (all_constant) return constant(whole, bits);
  if (undoes_unpack && size_of(type_of(first_source)) == size_of(whole)) return bitcast(whole, first_source);
  if (all_rounded) {
    const Reg second_source = definition(parts[1]).operands[0];
    if (const std::optional<Reg> pair = compute_pair(type, first_source, second_source)) return bitcast(whole, *pair);
    const Expression rounded{Expression::Kind::Pack, DType::U32, static_cast<int>(type)};
    return bitcast(whole, pure(inst::PackRounded{type}, rounded, {first_source, second_source}));
  }
  return pure(inst::Pack{}, {Expression::Kind::Pack, whole, -static_cast<int>(parts.size())}, parts);
}

Reg Builder::unpack(DType type, Reg whole, int part) {
  if (size_of(type) == size_of(type_of(whole))) return bitcast(type, whole);
  if (const std::optional<Bits> bits = constant_of(whole)) return constant(type, *bits >> (width_of(type) * part));
  const Expression packed = definition(whole);
  if (packed.kind == Expression::Kind::Pack && size_of(type_of(packed.operands[0])) == size_of(type) &&
      packed.detail < 0) {
    return bitcast(type, packed.operands[part]);
  }
  return pure(inst::Unpack{part}, {Expression::Kind::Unpack, type, part}, {whole});
}

}  // namespace kiln::gpu
