#include <algorithm>
#include <array>
#include <numbers>

#include "compiler/analysis/combiner.h"
#include "compiler/passes/simplify/folds.h"

namespace kiln::simplifier {
namespace {

using enum ScalarOp;
using ir::Op;

const Op* made_by(const Numbering& ops, Value value, ScalarOp op) {
  const Op* maker = ops.made_by<ir::Elementwise>(value);
  return maker != nullptr && maker->as<ir::Elementwise>()->op == op ? maker : nullptr;
}

// Sees only sizes and their quotients, which is what the counts of loops are made of.
bool is_size_or_quotient(const Numbering& ops, Value value) {
  for (int quotients = 0; quotients < 4; ++quotients) {
    if (const Op* argument = ops.made_by<ir::Argument>(value))
      return argument->as<ir::Argument>()->input.kind == Input::Kind::Size;
    const Op* quotient =
        made_by(ops, value, CeilDiv) != nullptr ? made_by(ops, value, CeilDiv) : made_by(ops, value, Div);
    if (quotient == nullptr || static_cast<std::int64_t>(ops.literal_of(quotient->rhs()).value_or(0)) <= 0)
      return false;
    value = quotient->lhs();
  }
  return false;
}

std::optional<Value> with_integer_literal(Numbering& ops, ScalarOp op, Value x, Value literal, DType type) {
  const Bits bits = *ops.literal_of(literal);
  const Bits all_ones = evaluate(Not, type, type, 0);
  if (bits == 0) {
    if (op == Add || op == Sub || op == Or || op == Xor || op == Shl || op == Shr) return x;
    if (op == Mul || op == And || op == Div || op == CeilDiv || op == Mod) return literal;
    if (op == Max && is_size_or_quotient(ops, x)) return x;
  }
  if (bits == 1 && (op == Mul || op == Div || op == CeilDiv)) return x;
  if (bits == 1 && op == Mod) return ops.literal(type, 0);
  if (bits == all_ones && (op == And || op == Or)) return op == And ? x : literal;
  return std::nullopt;
}

// Sums are never regrouped, so that a span's limit stays visibly its start plus its extent.
std::optional<Value> integer_identity(Numbering& ops, ScalarOp op, Value a, Value b, DType type) {
  if (ops.literal_of(b)) {
    if (const std::optional<Value> value = with_integer_literal(ops, op, a, b, type)) return value;
  }
  if (a == b) {
    if (op == And || op == Or || op == Min || op == Max) return a;
    if (op == Sub || op == Xor) return ops.literal(type, 0);
    if (op >= Eq && op <= Le) return ops.literal(DType::Bool, op == Eq || op == Le ? 1 : 0);
  }
  if (const Op* sum = made_by(ops, a, Add); sum != nullptr && op == Sub) {
    if (sum->lhs() == b) return sum->rhs();
    if (sum->rhs() == b) return sum->lhs();
  }
  return std::nullopt;
}

// Whether every value of `from` is the same number in `to`. An `f8e5m2` infinity would not come back.
bool is_lossless(DType from, DType to) {
  if (size_of(to) <= size_of(from) || from == DType::F8E5M2) return false;
  if (is_float(from)) return is_float(to) && (from != DType::E8M0 || to != DType::F16);
  return is_integer(to) && (is_signed_integer(to) || !is_signed_integer(from));
}

std::optional<Value> conversion_identity(Numbering& ops, ScalarOp op, Value x, DType to) {
  const DType middle = ops.type_of(x).dtype;
  if (middle == to) return x;
  const Op* view = op == Convert ? ops.made_by<ir::Reshape>(x) : nullptr;
  const Op* inner = made_by(ops, view != nullptr ? view->source() : x, op);
  if (inner == nullptr) return std::nullopt;
  const Value source = inner->source();
  const ir::Type from = ops.type_of(source);
  if (op == Convert && !is_lossless(from.dtype, middle)) return std::nullopt;
  if (view != nullptr)
    return from.dtype == to ? std::optional(reshape(ops, source, ops.type_of(x).shape)) : std::nullopt;
  return elementwise(ops, op, {source}, {to, from.shape});
}

// Every back end takes `exp` as `exp2` of a product. Where a factor is repeated, the constant costs less on that one.
// Base 4 makes the constant 0.72, with which no factor overflows or becomes 0; log2(e) is 1.44.
std::optional<Value> exp_of_product(Numbering& ops, Value x) {
  const Op* product = made_by(ops, x, Mul);
  const ir::Type type = ops.type_of(x);
  if (product == nullptr || type.dtype != DType::F32) return std::nullopt;
  const auto distinct_elements = [&](Value factor) {
    const Op* repeat = ops.made_by<ir::Broadcast>(factor);
    return ops.type_of(repeat != nullptr ? repeat->source() : factor).elements();
  };
  std::vector<Value> factors = product->operands;
  Value& smaller = *std::ranges::min_element(factors, {}, distinct_elements);
  if (distinct_elements(smaller) == type.elements()) return std::nullopt;
  const Value log4e = ops.literal(DType::F32, from_double(DType::F32, std::numbers::log2e / 2));
  smaller = elementwise(ops, Mul, {smaller, log4e}, ops.type_of(smaller));
  return elementwise(ops, Exp4, {elementwise(ops, Mul, factors, type)}, type);
}

// The value may be a scalar where the result is a tile.
std::optional<Value> identity(Numbering& ops, ScalarOp op, const std::vector<Value>& operands, DType result) {
  const DType type = ops.type_of(operands.back()).dtype;
  if (std::ranges::all_of(operands, [&](Value operand) { return ops.literal_of(operand).has_value(); })) {
    std::array<Bits, 3> bits = {};
    std::ranges::transform(operands, bits.begin(), [&](Value operand) { return *ops.literal_of(operand); });
    return ops.literal(result, evaluate(op, result, type, bits[0], bits[1], bits[2]));
  }
  if (op == Convert || op == Bitcast) return conversion_identity(ops, op, operands[0], result);
  if (op == Exp) return exp_of_product(ops, operands[0]);
  if (op == Select) {
    if (const std::optional<Bits> condition = ops.literal_of(operands[0])) return operands[*condition != 0 ? 1 : 2];
    if (operands[1] == operands[2]) return operands[1];
  } else if (op == Not || op == Neg) {
    if (const Op* inner = made_by(ops, operands[0], op)) return inner->source();
  } else if (operands.size() == 2 && !is_float(type)) {
    return integer_identity(ops, op, operands[0], operands[1], type);
  } else if ((op == Mul || op == Div || op == FastDiv) && ops.literal_of(operands[1]) == from_double(type, 1)) {
    return operands[0];
  }
  return std::nullopt;
}

// The least shape at which the work can be done, with its result broadcast afterwards.
ir::Shape working_shape(const Numbering& ops, const std::vector<Value>& sources) {
  ir::Shape shape;
  for (const Value source : sources) {
    const ir::Shape extents = ops.type_of(source).shape;
    shape.resize(std::max(shape.size(), extents.size()), 1);
    for (std::size_t axis = 0; axis < extents.size(); ++axis) shape[axis] = std::max(shape[axis], extents[axis]);
  }
  return shape;
}

}  // namespace

Value elementwise(Numbering& ops, ScalarOp op, std::vector<Value> operands, const ir::Type& type) {
  for (Value& operand : operands) {
    if (const Op* repeat = ops.made_by<ir::Broadcast>(operand)) operand = repeat->source();
  }
  const ir::Shape shape = working_shape(ops, operands);
  for (Value& operand : operands) {
    if (!ops.is_scalar(operand)) operand = broadcast(ops, operand, shape);
  }
  if (commutes(op) && ops.literal_of(operands[0])) std::swap(operands[0], operands[1]);
  const std::optional<Value> same = identity(ops, op, operands, type.dtype);
  return broadcast(ops, same ? *same : ops.make(ir::Elementwise{op}, operands, {type.dtype, shape}), type.shape);
}

}  // namespace kiln::simplifier
