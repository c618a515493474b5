#include "runtime/types/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/support/fail.h"
#include "runtime/support/fma.h"
#include "runtime/types/small_float.h"

namespace kiln {
namespace {

float as_f32(Bits value) { return std::bit_cast<float>(static_cast<std::uint32_t>(value)); }
double as_f64(Bits value) { return std::bit_cast<double>(value); }
Bits bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
Bits bits_of(double value) { return std::bit_cast<Bits>(value); }

struct Division {
  Bits quotient = 0;
  Bits remainder = 0;
};

Division divide_rounding_down(bool is_signed, Bits a, Bits b) {
  if (b == 0) return {};
  if (!is_signed) return {a / b, a % b};
  const auto dividend = static_cast<std::int64_t>(a);
  const auto divisor = static_cast<std::int64_t>(b);
  if (divisor == -1) return {0 - a, 0};  // the most negative dividend would trap
  const std::int64_t remainder = dividend % divisor;
  const bool rounded_up = remainder != 0 && (remainder < 0) != (divisor < 0);
  return {static_cast<Bits>(dividend / divisor - (rounded_up ? 1 : 0)),
          static_cast<Bits>(rounded_up ? remainder + divisor : remainder)};
}

Bits evaluate_integer(ScalarOp op, DType type, Bits a, Bits b) {
  const bool is_signed = is_signed_integer(type);
  const auto less = [&](Bits x, Bits y) {
    return is_signed ? static_cast<std::int64_t>(x) < static_cast<std::int64_t>(y) : x < y;
  };
  const Bits shift = b & static_cast<Bits>(width_of(type) - 1);
  switch (op) {
    case ScalarOp::Add: return a + b;
    case ScalarOp::Sub: return a - b;
    case ScalarOp::Mul: return a * b;
    case ScalarOp::Div: return divide_rounding_down(is_signed, a, b).quotient;
    case ScalarOp::Mod: return divide_rounding_down(is_signed, a, b).remainder;
    case ScalarOp::CeilDiv: {
      const Division division = divide_rounding_down(is_signed, a, b);
      return division.quotient + (division.remainder != 0 ? 1 : 0);
    }
    case ScalarOp::Neg: return 0 - a;
    case ScalarOp::Abs: return less(a, 0) ? 0 - a : a;
    case ScalarOp::Min: return less(b, a) ? b : a;
    case ScalarOp::Max: return less(a, b) ? b : a;
    case ScalarOp::Shl: return a << shift;
    case ScalarOp::Shr: return is_signed ? static_cast<Bits>(static_cast<std::int64_t>(a) >> shift) : a >> shift;
    case ScalarOp::And: return a & b;
    case ScalarOp::Or: return a | b;
    case ScalarOp::Xor: return a ^ b;
    case ScalarOp::Not: return type == DType::Bool ? a ^ 1 : ~a;
    case ScalarOp::Eq: return a == b;
    case ScalarOp::Ne: return a != b;
    case ScalarOp::Lt: return less(a, b);
    case ScalarOp::Le: return !less(b, a);
    default: bug("{} does not take {}", name_of(op), name_of(type));
  }
}

double evaluate_function(ScalarOp op, double x) {
  switch (precise_form(op)) {
    case ScalarOp::Floor: return std::floor(x);
    case ScalarOp::Ceil: return std::ceil(x);
    case ScalarOp::Round: return std::nearbyint(x);
    case ScalarOp::Exp: return std::exp(x);
    case ScalarOp::Exp2: return std::exp2(x);
    case ScalarOp::Exp4: return std::exp2(2 * x);
    case ScalarOp::Log: return std::log(x);
    case ScalarOp::Log2: return std::log2(x);
    case ScalarOp::Log1p: return std::log1p(x);
    case ScalarOp::Sqrt: return std::sqrt(x);
    case ScalarOp::Rsqrt: return 1 / std::sqrt(x);
    case ScalarOp::Sin: return std::sin(x);
    case ScalarOp::Cos: return std::cos(x);
    case ScalarOp::Tanh: return std::tanh(x);
    case ScalarOp::Erf: return std::erf(x);
    case ScalarOp::Sigmoid: return 1 / (1 + std::exp(-x));
    case ScalarOp::Softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    default: bug("{} does not take floats", name_of(op));
  }
}

template <typename Float>
Bits evaluate_float(ScalarOp op, Float a, Float b, Float c) {
  constexpr Float nan = std::numeric_limits<Float>::quiet_NaN();
  switch (op) {
    case ScalarOp::Add: return bits_of(a + b);
    case ScalarOp::Sub: return bits_of(a - b);
    case ScalarOp::Mul: return bits_of(a * b);
    case ScalarOp::Div:
    case ScalarOp::FastDiv: return bits_of(a / b);
    case ScalarOp::Mod: {
      const Float remainder = std::fmod(a, b);
      return bits_of(remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder);
    }
    case ScalarOp::Neg: return bits_of(-a);
    case ScalarOp::Abs: return bits_of(std::abs(a));
    case ScalarOp::Min: return bits_of(std::isunordered(a, b) ? nan : std::min(a, b));
    case ScalarOp::Max: return bits_of(std::isunordered(a, b) ? nan : std::max(a, b));
    case ScalarOp::Eq: return a == b;
    case ScalarOp::Ne: return a != b;
    case ScalarOp::Lt: return a < b;
    case ScalarOp::Le: return a <= b;
    case ScalarOp::Fma: return bits_of(fused_multiply_add(a, b, c));
    default: return bits_of(static_cast<Float>(evaluate_function(op, a)));
  }
}

Bits truncate_saturating(DType type, double value) {
  if (std::isnan(value)) return 0;
  const bool is_signed = is_signed_integer(type);
  const int magnitude_bits = width_of(type) - (is_signed ? 1 : 0);
  const Bits highest = ~Bits{0} >> (64 - magnitude_bits);
  const double limit = std::ldexp(1.0, magnitude_bits);
  if (value >= limit) return highest;
  if (!is_signed) return value <= 0 ? 0 : static_cast<Bits>(value);
  return value <= -limit ? ~highest : static_cast<Bits>(static_cast<std::int64_t>(value));
}

}  // namespace

std::string_view name_of(ScalarOp op) {
  static constexpr std::array<std::string_view, kScalarOpCount> names = {
      "add",      "sub",   "mul",       "div",      "mod",      "neg",       "abs",      "min",    "max",     "cdiv",
      "shl",      "shr",   "and",       "or",       "xor",      "not",       "eq",       "ne",     "lt",      "le",
      "fma",      "floor", "ceil",      "round",    "exp",      "exp2",      "log",      "log2",   "log1p",   "sqrt",
      "rsqrt",    "sin",   "cos",       "tanh",     "erf",      "sigmoid",   "softplus", "select", "convert", "bitcast",
      "fast_div", "exp4",  "fast_sqrt", "fast_sin", "fast_cos", "fast_tanh", "asm"};
  return names[static_cast<std::size_t>(op)];
}

int arity_of(ScalarOp op) {
  if (op == ScalarOp::Fma || op == ScalarOp::Select) return 3;
  if (op == ScalarOp::Neg || op == ScalarOp::Abs || op == ScalarOp::Not) return 1;
  return op <= ScalarOp::Le || op == ScalarOp::FastDiv ? 2 : 1;
}

ScalarOp precise_form(ScalarOp op) {
  using enum ScalarOp;
  return op == FastSqrt ? Sqrt : op == FastSin ? Sin : op == FastCos ? Cos : op == FastTanh ? Tanh : op;
}

Bits evaluate(ScalarOp op, DType result, DType operand, Bits a, Bits b, Bits c) {
  if (op == ScalarOp::Select) return a != 0 ? b : c;
  if (op == ScalarOp::Convert) return convert(result, operand, a);
  if (op == ScalarOp::Bitcast || op == ScalarOp::Asm) return normalize(result, a);
  if (operand == DType::F32) return evaluate_float(op, as_f32(a), as_f32(b), as_f32(c));
  if (operand == DType::F64) return evaluate_float(op, as_f64(a), as_f64(b), as_f64(c));
  return normalize(result, evaluate_integer(op, operand, a, b));
}

Bits normalize(DType type, std::uint64_t raw) {
  const int unused = 64 - width_of(type);
  if (type == DType::Bool) return raw << unused != 0;
  if (is_signed_integer(type)) return static_cast<Bits>(static_cast<std::int64_t>(raw << unused) >> unused);
  return raw << unused >> unused;
}

Bits convert(DType to, DType from, Bits value) {
  if (to == from) return value;
  if (is_float(from)) {
    // No GPU rounds f64 straight to a 16- or 8-bit float, so every target goes by way of f32.
    if (is_float(to) && size_of(to) < 4) return from_double(to, static_cast<float>(to_double(from, value)));
    return from_double(to, to_double(from, value));
  }
  if (to == DType::Bool) return value != 0;
  if (!is_float(to)) return normalize(to, value);
  if (to == DType::F64) return bits_of(to_double(from, value));
  return from_double(
      to, is_signed_integer(from) ? static_cast<float>(static_cast<std::int64_t>(value)) : static_cast<float>(value));
}

double to_double(DType type, Bits value) {
  if (type == DType::F64) return as_f64(value);
  if (type == DType::F32) return as_f32(value);
  if (is_float(type)) return decode_small_float(type, static_cast<std::uint32_t>(value));
  return is_signed_integer(type) ? static_cast<double>(static_cast<std::int64_t>(value)) : static_cast<double>(value);
}

Bits from_double(DType type, double value) {
  if (type == DType::F64) return bits_of(value);
  if (type == DType::F32) return bits_of(static_cast<float>(value));
  if (is_float(type)) return encode_small_float(type, value);
  return type == DType::Bool ? value != 0 : truncate_saturating(type, value);
}

static_assert(std::endian::native == std::endian::little);

Bits load_scalar(DType type, const void* address) {
  // A copy of run-time length is several times slower.
  const auto load_as = [&](auto raw) {
    std::memcpy(&raw, address, sizeof raw);
    return normalize(type, raw);
  };
  switch (size_of(type)) {
    case 1: return load_as(std::uint8_t{});
    case 2: return load_as(std::uint16_t{});
    case 4: return load_as(std::uint32_t{});
    default: return load_as(std::uint64_t{});
  }
}

void store_scalar(DType type, void* address, Bits value) {
  std::memcpy(address, &value, static_cast<std::size_t>(size_of(type)));
}

}  // namespace kiln
