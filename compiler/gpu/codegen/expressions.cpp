#include "compiler/gpu/codegen/expressions.h"

#include <cmath>
#include <limits>

#include "runtime/support/fail.h"

namespace kiln::gpu::print {
namespace {

using enum DType;

bool is_small_float(DType type) { return is_float(type) && size_of(type) < 4; }

std::string float_literal(DType type, Bits bits) {
  const double value = to_double(type, bits);
  if (!std::isfinite(value)) {
    return fmt::format("bit_cast<{}>({:#x}{})", name_of(type), bits, type == F32 ? "u" : "ull");
  }
  std::string text = type == F32 ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return type == F32 ? text + "f" : text;
}

std::string literal_text(DType type, Bits bits) {
  const auto value = static_cast<std::int64_t>(bits);
  // The most negative integers have no literal, since a minus sign is an operator.
  switch (type) {
    case Bool: return bits != 0 ? "true" : "false";
    case I32: return value == std::numeric_limits<std::int32_t>::min() ? "i32(1u << 31)" : fmt::format("{}", value);
    case I64: return value == std::numeric_limits<std::int64_t>::min() ? "i64(1ull << 63)" : fmt::format("{}ll", value);
    case U32: return bits > 0xFFFF ? fmt::format("{:#x}u", bits) : fmt::format("{}u", bits);
    case U64: return bits > 0xFFFF ? fmt::format("{:#x}ull", bits) : fmt::format("{}ull", bits);
    case F32:
    case F64: return float_literal(type, bits);
    default:
      return fmt::format("{}({})", name_of(type),
                         is_float(type) ? fmt::format("{:#x}", bits) : fmt::format("{}", value));
  }
}

Term call(DType result, std::string_view function, const Term& argument) {
  return {fmt::format("{}({})", function, argument.text), result};
}

Term cast(DType type, const Term& term) { return term.type == type ? term : call(type, name_of(type), term); }

Term reinterpret(DType type, const Term& term) {
  if (term.constant) return literal(type, normalize(type, *term.constant));
  const bool are_integers = size_of(type) < 4 || (!is_float(type) && !is_float(term.type));
  if (type == term.type || are_integers) return cast(type, term);
  return call(type, fmt::format("bit_cast<{}>", name_of(type)), term);
}

Term bits_of(const Term& term) { return reinterpret(unsigned_of_size(size_of(term.type)), term); }

std::string applied(std::string_view function, std::span<const Term> operands) {
  std::string text = fmt::format("{}(", function);
  for (const Term& operand : operands) text += (&operand == operands.data() ? "" : ", ") + operand.text;
  return text + ")";
}

std::string_view symbol_of(ScalarOp op) {
  switch (op) {
    case ScalarOp::Add: return "+";
    case ScalarOp::Sub: return "-";
    case ScalarOp::Mul: return "*";
    case ScalarOp::Div: return "/";
    case ScalarOp::Mod: return "%";
    case ScalarOp::Shl: return "<<";
    case ScalarOp::Shr: return ">>";
    case ScalarOp::And: return "&";
    case ScalarOp::Or: return "|";
    case ScalarOp::Xor: return "^";
    case ScalarOp::Eq: return "==";
    case ScalarOp::Ne: return "!=";
    case ScalarOp::Lt: return "<";
    case ScalarOp::Le: return "<=";
    default: bug("{} is not an operator", name_of(op));
  }
}

std::string infix(ScalarOp op, const Term& a, const Term& b) {
  return fmt::format("{} {} {}", a.text, symbol_of(op), b.text);
}

Term shift_count(const Term& count) {
  const auto mask = static_cast<Bits>(width_of(count.type) - 1);
  return count.constant ? literal(I32, *count.constant & mask) : Term{fmt::format("({} & {})", count.text, mask)};
}

/// Signed arithmetic is done unsigned, where it wraps.
std::string compute_integer(ScalarOp op, std::span<const Term> operands) {
  const Term& a = operands.front();
  const Term& b = operands.back();
  const bool is_signed = is_signed_integer(a.type);
  switch (op) {
    case ScalarOp::Add:
    case ScalarOp::Sub:
    case ScalarOp::Mul: return infix(op, bits_of(a), bits_of(b));
    case ScalarOp::Div:
    case ScalarOp::Mod:
      if (!is_signed && b.constant.value_or(0) != 0) return infix(op, a, b);
      return applied(op == ScalarOp::Div ? "divide" : "modulo", operands);
    case ScalarOp::CeilDiv: return applied("divide_up", operands);
    case ScalarOp::Neg: return "0 - " + bits_of(a).text;
    case ScalarOp::Abs: return is_signed ? fmt::format("{0} < 0 ? 0 - {1} : {1}", a.text, bits_of(a).text) : a.text;
    case ScalarOp::Min: return fmt::format("{1} < {0} ? {1} : {0}", a.text, b.text);
    case ScalarOp::Max: return fmt::format("{0} < {1} ? {1} : {0}", a.text, b.text);
    case ScalarOp::Shl: return infix(op, bits_of(a), shift_count(b));
    case ScalarOp::Shr: return infix(op, a, shift_count(b));
    case ScalarOp::Not: return (a.type == Bool ? "!" : "~") + a.text;
    default: return infix(op, a, b);
  }
}

std::string divide_approximately(std::span<const Term> operands) {
  if (const std::optional<Bits> divisor = operands[1].constant) {
    const Bits reciprocal = from_double(F32, 1 / to_double(F32, *divisor));
    if (std::isnormal(static_cast<float>(to_double(F32, reciprocal)))) {
      return infix(ScalarOp::Mul, operands[0], literal(F32, reciprocal));
    }
  }
  return applied("fast_divide", operands);
}

std::string compute_float(ScalarOp op, std::span<const Term> operands, const Target& target) {
  const bool is_f32 = operands[0].type == F32;
  const auto from_library = [&](std::string_view name) {
    return applied(fmt::format("KILN_MATH({})", name), operands);
  };
  if (precise_form(op) != op) {
    return is_f32 ? applied(fmt::format("rough_{}", name_of(precise_form(op))), operands)
                  : from_library(name_of(precise_form(op)));
  }
  switch (op) {
    case ScalarOp::FastDiv:
      return is_f32 ? divide_approximately(operands) : infix(ScalarOp::Div, operands[0], operands[1]);
    case ScalarOp::Mod: return applied("float_modulo", operands);
    case ScalarOp::Neg: return fmt::format("-({})", operands[0].text);
    case ScalarOp::Abs: return from_library("fabs");
    case ScalarOp::Round: return from_library("rint");
    case ScalarOp::Min:
    case ScalarOp::Max:
      return applied(fmt::format("{}imum{}", name_of(op), is_f32 && target.has(Feature::MinMaxNaN) ? "_natively" : ""),
                     operands);
    case ScalarOp::Fma:
    case ScalarOp::Floor:
    case ScalarOp::Ceil:
    case ScalarOp::Sqrt:
    case ScalarOp::Sin:
    case ScalarOp::Cos:
    case ScalarOp::Erf: return from_library(name_of(op));
    case ScalarOp::Exp:
    case ScalarOp::Exp2:
    case ScalarOp::Exp4:
    case ScalarOp::Log:
    case ScalarOp::Log2:
    case ScalarOp::Log1p:
    case ScalarOp::Rsqrt:
    case ScalarOp::Tanh:
      return is_f32 ? applied(fmt::format("fast_{}", name_of(op)), operands) : from_library(name_of(op));
    case ScalarOp::Sigmoid:
    case ScalarOp::Softplus: return applied(fmt::format("{}_{}", is_f32 ? "fast" : "precise", name_of(op)), operands);
    default: return infix(op, operands[0], operands[1]);
  }
}

std::string saturated(DType result, const Term& value) {
  if (value.type != F32 || widened(result) != I32) return fmt::format("saturate<{}>({})", name_of(result), value.text);
  std::string wide = fmt::format("saturate_to_i32({})", value.text);
  if (result == I32) return wide;
  const int highest = (1 << (width_of(result) - (is_signed_integer(result) ? 1 : 0))) - 1;
  return fmt::format("minimum(maximum({}, {}), {})", wide, is_signed_integer(result) ? ~highest : 0, highest);
}

}  // namespace

Term literal(DType type, Bits value) {
  value = normalize(type, value);
  return {literal_text(type, value), type, value};
}

std::string string_literal(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    result += is_plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return result + "\"";
}

std::string compute(ScalarOp op, DType result, std::span<const Term> operands, const Target& target) {
  if (op == ScalarOp::Select) return fmt::format("{} ? {} : {}", operands[0].text, operands[1].text, operands[2].text);
  if (op == ScalarOp::Convert) return convert(result, operands[0], target);
  if (op == ScalarOp::Bitcast) return reinterpret(result, operands[0]).text;
  if (operands[0].type == I64 && target.kind == TargetKind::Cuda && target.version < 70) {  // see `opaque`
    if (op == ScalarOp::Shr) return fmt::format("opaque({})", compute_integer(op, operands));
    if (op == ScalarOp::Lt || op == ScalarOp::Le)
      return infix(op, call(I64, "opaque", operands[0]), call(I64, "opaque", operands[1]));
  }
  return is_float(operands[0].type) ? compute_float(op, operands, target) : compute_integer(op, operands);
}

std::string convert(DType result, const Term& value, const Target& target) {
  if (result == value.type) return value.text;
  if (is_small_float(value.type)) {
    const bool is_native = value.type == F8E4M3 && target.has(Feature::ConvertF8);
    const std::string function = fmt::format("from_{}{}", name_of(value.type), is_native ? "_natively" : "");
    return convert(result, call(F32, function, value), target);
  }
  if (is_small_float(result)) {
    const bool is_native = (result == F8E4M3 || result == F8E5M2) && target.has(Feature::ConvertF8);
    return fmt::format("to_{}{}({})", name_of(result), is_native ? "_natively" : "", cast(F32, value).text);
  }
  if (result == Bool) return value.text + " != 0";
  return is_float(value.type) && is_integer(result) ? saturated(result, value) : cast(result, value).text;
}

std::string asm_statement(std::string_view text, std::span<const Term> results, std::span<const Term> inputs,
                          const Target& target) {
  const bool is_ptx = target.kind == TargetKind::Cuda;
  const auto constrained = [&](std::span<const Term> terms, std::string_view modifier) {
    std::string list;
    for (const Term& term : terms) {
      const char in_ptx = term.type == F32 ? 'f' : term.type == F64 ? 'd' : "hrl"[size_of(term.type) / 4];
      list += fmt::format("{}\"{}{}\"({})", list.empty() ? "" : ", ", modifier, is_ptx ? in_ptx : 'v', term.text);
    }
    return list;
  };
  std::string body = is_ptx ? fmt::format("{{ {} }}", text) : std::string(text);
  std::ranges::replace(body, '$', '%');
  return fmt::format("asm({} : {} : {}{});  // the program's own", string_literal(body),
                     constrained(results, is_ptx ? "=" : "=&"), constrained(inputs, ""), is_ptx ? "" : R"( : "vcc")");
}

std::string pack(DType whole, std::span<const Term> parts) {
  const DType raw = unsigned_of_size(size_of(whole));
  std::string text = cast(raw, bits_of(parts[0])).text;
  for (std::size_t i = 1; i < parts.size(); ++i) {
    text += fmt::format(" | {} << {}", cast(raw, bits_of(parts[i])).text, width_of(parts[0].type) * i);
  }
  return reinterpret(whole, {text, raw}).text;
}

std::string unpack(DType result, const Term& whole, int part) {
  Term shifted = bits_of(whole);
  if (part > 0) shifted = {fmt::format("{} >> {}", shifted.text, width_of(result) * part), shifted.type};
  return reinterpret(result, size_of(result) < 4 ? Term{shifted.text, shifted.type}
                                                 : cast(unsigned_of_size(size_of(result)), shifted))
      .text;
}

}  // namespace kiln::gpu::print
