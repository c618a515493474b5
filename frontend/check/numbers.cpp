#include "frontend/check/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kiln::check {
namespace {

bool is_negative(const Tile& x) { return is_signed_integer(x.type.dtype) && static_cast<std::int64_t>(x.bits) < 0; }

// Whether a literal keeps its value exactly.
bool is_exact_in(const Tile& x, DType type) {
  if (type == DType::Bool || (is_float(x.type.dtype) && !is_float(type))) return false;
  const Tile converted = known(type, convert(type, x.type.dtype, x.bits));
  if (is_float(type)) return to_double(type, converted.bits) == to_double(x.type.dtype, x.bits);
  return converted.bits == x.bits && is_negative(converted) == is_negative(x);
}

void check_fit(Context& context, const Tile& x, DType type) {
  const bool overflows = type == DType::F32 && std::isfinite(to_double(x.type.dtype, x.bits)) &&
                         std::isinf(to_double(type, convert(type, x.type.dtype, x.bits)));
  if (overflows || (is_integer(type) && !is_exact_in(x, type))) {
    context.error("{} does not fit in `{}`", describe(x), name_of(type));
  }
}

DType wider(Context& context, DType a, DType b) {
  if (a == b || b == DType::Bool) return a;
  if (a == DType::Bool) return b;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  context.error("cannot mix `{}` and `{}`; convert one, as in `{}(x)`", name_of(a), name_of(b), name_of(a));
}

bool all_literal(const std::vector<Tile>& tiles) { return std::ranges::all_of(tiles, &Tile::is_literal); }

DType common_type(Context& context, const std::vector<Tile>& tiles) {
  const auto has_literal = [&](DType type) {
    return std::ranges::any_of(tiles, [&](const Tile& x) { return x.is_literal && x.type.dtype == type; });
  };
  if (all_literal(tiles))
    return has_literal(DType::F64) ? DType::F64 : has_literal(DType::U64) ? DType::U64 : DType::I64;
  DType type = DType::Bool;
  for (const Tile& x : tiles) {
    if (!x.is_literal) type = wider(context, type, widened(x.type.dtype));
  }
  if (has_literal(DType::F64) && !is_float(type)) return context.default_float;
  return type == DType::Bool && std::ranges::any_of(tiles, &Tile::is_literal) ? DType::I32 : type;
}

Tile as_literal(Tile x) {
  x.is_literal = x.type.dtype != DType::Bool;
  if (x.type.dtype == DType::U64 && static_cast<std::int64_t>(x.bits) >= 0) x.type.dtype = DType::I64;
  return x;
}

// The operands have their final types.
Tile emit(Context& context, ScalarOp op, DType result, const std::vector<Tile>& operands) {
  if (std::ranges::all_of(operands, &Tile::is_known)) {
    std::array<Bits, 3> bits = {};
    std::ranges::transform(operands, bits.begin(), &Tile::bits);
    return known(result, evaluate(op, result, operands.back().type.dtype, bits[0], bits[1], bits[2]));
  }
  ir::Shape shape;
  for (const Tile& x : operands) shape = common_shape(context, shape, x.type.shape);
  std::vector<ir::Value> values;
  for (const Tile& x : operands) {
    values.push_back(context.value_of(x.type.is_scalar() ? x : broadcast_to(context, x, shape)));
  }
  return context.tile(context.builder_for(shape).value(ir::Elementwise{op}, std::move(values), {result, shape}));
}

bool is_bitwise(ScalarOp op) { return op >= ScalarOp::And && op <= ScalarOp::Not; }
bool is_rounding(ScalarOp op) { return op >= ScalarOp::Floor && op <= ScalarOp::Round; }

// The type in which `op` is done.
DType working_type(Context& context, ScalarOp op, const std::vector<Tile>& operands, std::string_view name) {
  DType type = common_type(context, operands);
  if (type == DType::Bool && !is_bitwise(op) && op != ScalarOp::Eq && op != ScalarOp::Ne) type = DType::I32;
  if (op >= ScalarOp::CeilDiv && op <= ScalarOp::Not && is_float(type)) {
    context.error("`{}` takes integers, not floats", name.empty() ? name_of(op) : name);
  }
  if (op >= ScalarOp::Exp && !is_float(type)) return all_literal(operands) ? DType::F64 : context.default_float;
  return type;
}

}  // namespace

DType default_float_of(const Signature& signature, const Variant& variant, const std::vector<Constant>& chosen) {
  const auto type_of = [&](const Parameter& parameter) -> std::optional<Constant> {
    if (!parameter.type_constant) return parameter.type;
    const std::size_t index = *parameter.type_constant;
    if (index < chosen.size()) return chosen[index];
    return index < variant.constants.size() ? variant.constants[index] : std::nullopt;
  };
  for (const bool among_tensors : {true, false}) {
    bool has_f64 = false;
    for (std::size_t i = 0; i < signature.parameters.size(); ++i) {
      const Parameter& parameter = signature.parameters[i];
      const bool is_absent = parameter.optional && i < variant.tensors.size() && !variant.tensors[i].present;
      const std::optional<Constant> known = type_of(parameter);
      const DType* type = known ? std::get_if<DType>(&*known) : nullptr;
      if (parameter.is_tensor != among_tensors || is_absent || type == nullptr || !is_float(*type)) continue;
      if (*type != DType::F64) return DType::F32;
      has_f64 = true;
    }
    if (has_f64) return DType::F64;
  }
  return DType::F32;
}

Tile settle(Context& context, const Tile& x) {
  return x.is_literal ? coerce(context, x, is_float(x.type.dtype) ? context.default_float : x.type.dtype) : x;
}

Tile widen(Context& context, const Tile& x) {
  return x.is_literal ? settle(context, x) : cast(context, x, widened(x.type.dtype));
}

Tile cast(Context& context, const Tile& x, DType to) {
  if (x.is_known()) return known(to, convert(to, x.type.dtype, x.bits));
  return context.tile(context.builder().convert(*x.value, to));
}

Tile coerce(Context& context, const Tile& x, DType to) {
  const DType from = x.type.dtype;
  if ((to == DType::Bool && from != to) || (is_float(from) && !is_float(to))) {
    context.error("{} does not become `{}` by itself; write `{}(...)`", describe(x), name_of(to), name_of(to));
  }
  if (x.is_literal) check_fit(context, x, to);
  return cast(context, x, to);
}

Tile as_index(Context& context, const StaticValue& static_value, std::string_view role) {
  const Tile index = context.as_tile(static_value, role);
  if (!index.type.is_scalar() || !is_integer(index.type.dtype)) {
    context.error("{} must be an integer scalar, but is {}", role, describe(static_value));
  }
  return coerce(context, index, DType::I64);
}

ir::Shape common_shape(Context& context, const ir::Shape& a, const ir::Shape& b) {
  ir::Shape shape = a.size() > b.size() ? a : b;
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const int left = a[a.size() - back];
    const int right = b[b.size() - back];
    if (left != right && left != 1 && right != 1) {
      context.error("the shapes {} and {} do not broadcast together", describe(a), describe(b));
    }
    shape[shape.size() - back] = std::max(left, right);
  }
  return shape;
}

Tile broadcast_to(Context& context, const Tile& x, const ir::Shape& shape, std::string_view target) {
  if (x.type.shape == shape) return x;
  ir::Shape from = x.type.shape;
  while (from.size() > shape.size() && from.front() == 1) from.erase(from.begin());
  const auto stretches = [](int extent, int to) { return extent == to || extent == 1; };
  if (from.size() > shape.size() || !std::equal(from.rbegin(), from.rend(), shape.rbegin(), stretches)) {
    context.error("a value of shape {} does not fit {}, whose shape is {}", describe(x.type.shape), target,
                  describe(shape));
  }
  ir::Builder builder = context.builder_for(shape);
  return context.tile(builder.broadcast(builder.reshape(context.value_of(x), from), shape));
}

Tile reshaped(Context& context, const Tile& x, const ir::Shape& shape) {
  return context.tile(context.builder_for(shape).reshape(context.value_of(x), shape));
}

void unify(Context& context, std::vector<Tile>& tiles) {
  const auto typed = std::ranges::find(tiles, false, &Tile::is_literal);
  const auto agrees = [&](const Tile& x) {
    return x.is_literal ? is_exact_in(x, typed->type.dtype) : x.type.dtype == typed->type.dtype;
  };
  const bool all_agree = typed != tiles.end() && std::ranges::all_of(tiles, agrees);
  DType type = all_agree ? typed->type.dtype : common_type(context, tiles);
  if (typed == tiles.end() && type == DType::F64) type = context.default_float;
  for (Tile& x : tiles) x = coerce(context, x, type);
}

Tile apply(Context& context, ScalarOp op, std::vector<Tile> operands, std::string_view name) {
  const bool stays_literal = all_literal(operands);
  if (op == ScalarOp::Neg && stays_literal && operands[0].type.dtype == DType::U64) {
    // The most negative `i64` is the only literal whose magnitude needs a `u64`.
    if (operands[0].bits != Bits{1} << 63) context.error("`-{}` does not fit in `i64`", operands[0].bits);
    return literal(DType::I64, operands[0].bits);
  }
  const DType type = working_type(context, op, operands, name);
  for (Tile& x : operands) {
    // In `x & ~15` the mask fits an unsigned type, if its complement does.
    const bool is_mask =
        is_bitwise(op) && x.is_literal && is_negative(x) && is_exact_in(known(DType::I64, ~x.bits), type);
    x = is_mask ? cast(context, x, type) : coerce(context, x, type);
  }
  Tile result;
  if (is_rounding(op) && !is_float(type)) {
    result = operands[0];
  } else if (op == ScalarOp::Fma && !is_float(type)) {
    const Tile product = emit(context, ScalarOp::Mul, type, {operands[0], operands[1]});
    result = emit(context, ScalarOp::Add, type, {product, operands[2]});
  } else {
    result = emit(context, op, op >= ScalarOp::Eq && op <= ScalarOp::Le ? DType::Bool : type, operands);
  }
  return stays_literal ? as_literal(result) : result;
}

Tile select(Context& context, const Tile& condition, const Tile& if_true, const Tile& if_false) {
  if (condition.type.dtype != DType::Bool) {
    context.error("the condition of `where` must be `bool`, but is {}", describe(condition));
  }
  std::vector<Tile> sides = {if_true, if_false};
  if (condition.is_known() && all_literal(sides)) {
    return as_literal(coerce(context, condition.bits != 0 ? if_true : if_false, common_type(context, sides)));
  }
  unify(context, sides);
  return emit(context, ScalarOp::Select, sides[0].type.dtype, {condition, sides[0], sides[1]});
}

Tile bitcast(Context& context, const Tile& x, DType to) {
  Tile from = x;
  if (x.is_literal && !is_float(x.type.dtype)) {
    const DType pattern = bits_type(to);
    from = is_negative(x) && size_of(to) == 4 ? coerce(context, x, DType::I32)
           : is_negative(x)                   ? settle(context, x)
                                              : coerce(context, x, pattern);
  } else if (x.is_literal) {
    from = coerce(context, x, size_of(to) == 8 ? DType::F64 : DType::F32);
  }
  if (from.type.dtype == to) return from;
  if (to == DType::Bool || from.type.dtype == DType::Bool) context.error("`bitcast` does not take or give `bool`");
  if (width_of(to) != width_of(from.type.dtype)) {
    context.error("`bitcast` keeps the width, but `{}` has {} bits and `{}` has {}", name_of(from.type.dtype),
                  width_of(from.type.dtype), name_of(to), width_of(to));
  }
  return emit(context, ScalarOp::Bitcast, to, {from});
}

}  // namespace kiln::check
