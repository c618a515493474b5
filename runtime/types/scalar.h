#pragma once

// The arithmetic of the language, one element at a time. The constant folders, launch plans, the interpreter and
// the simulator all call this, so they cannot disagree.

#include <cstdint>
#include <string_view>

#include "runtime/types/dtype.h"

namespace kiln {

/// One value whose type is known from elsewhere: an integer extended to 64 bits by its own signedness, a float's
/// encoding extended by zeros, or 0 or 1 for a `bool`.
using Bits = std::uint64_t;

/// Operands share one type, which is also the result's, except where noted. That type is `widened` already, except in
/// `Select`, `Convert` and `Bitcast`. Stored files hold these numbers, so new operations go at the end.
enum class ScalarOp : std::uint8_t {
  // Integers and floats. Integer `Div` and `Mod` round down and give 0 for a divisor of 0; float `Mod` rounds down.
  Add,
  Sub,
  Mul,
  Div,
  Mod,
  Neg,
  Abs,
  Min,
  Max,
  // Integers. `And`, `Or`, `Xor` and `Not` also take `bool`.
  CeilDiv,
  Shl,
  Shr,
  And,
  Or,
  Xor,
  Not,
  // The result is `bool`. `Eq` and `Ne` also take `bool`.
  Eq,
  Ne,
  Lt,
  Le,
  // Floats.
  Fma,
  Floor,
  Ceil,
  Round,
  Exp,
  Exp2,
  Log,
  Log2,
  Log1p,
  Sqrt,
  Rsqrt,
  Sin,
  Cos,
  Tanh,
  Erf,
  Sigmoid,
  Softplus,
  Select,   ///< (`bool`, if true, if false)
  Convert,  ///< Any type to any type. To `bool` means "is not 0".
  Bitcast,  ///< Between types of one size, neither of them `bool`.
  FastDiv,  ///< Floats: a quotient that a target may approximate, within the bounds of docs/numerics.md.
  Exp4,     ///< Floats: 4 to the power. Only `simplify` makes it, from `Exp`.
  // Floats: as `FastDiv`.
  FastSqrt,
  FastSin,
  FastCos,
  FastTanh,
  Asm,  ///< Only in an `ir::Elementwise`, which says what it does.
};
inline constexpr int kScalarOpCount = static_cast<int>(ScalarOp::Asm) + 1;

std::string_view name_of(ScalarOp op);
int arity_of(ScalarOp op);
/// The operation of which `op` is the fast form, or else `op`.
ScalarOp precise_form(ScalarOp op);

/// `operand` is the type of the last operand.
Bits evaluate(ScalarOp op, DType result, DType operand, Bits a, Bits b = 0, Bits c = 0);

/// Keeps the low bytes of `raw` that `type` has, and extends them as `Bits` requires.
Bits normalize(DType type, std::uint64_t raw);
Bits convert(DType to, DType from, Bits value);
double to_double(DType type, Bits value);
Bits from_double(DType type, double value);

Bits load_scalar(DType type, const void* address);
void store_scalar(DType type, void* address, Bits value);

}  // namespace kiln
