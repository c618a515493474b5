#pragma once

// LLVM values as C++ expressions. Each function appends about one instruction at the builder's position, with LLVM's
// meaning rather than the language's: see emit/arithmetic.h for that. A scalar beside a vector is repeated.

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/types/atomic_op.h"

struct LLVMOpaqueValue;

namespace kiln::cpu {

class Builder;

/// A scalar, or a vector of any length. Floats narrower than `f32` are carried as their encodings, and an address is a
/// `u64` scalar that takes no arithmetic but `offset`.
struct Vec {
  Builder* builder = nullptr;
  LLVMOpaqueValue* handle = nullptr;
  DType type = DType::I64;
  int lanes = 1;

  bool exists() const { return handle != nullptr; }
  bool same_as(const Vec& other) const { return handle == other.handle; }
  /// The value of a constant integer or `bool` scalar.
  std::optional<std::int64_t> known() const;
};
using Vecs = std::vector<Vec>;

/// A `Vec`, or a number that takes the type of the `Vec` beside it.
struct Operand {
  Operand(const Vec& vec) : vec(vec) {}
  Operand(double number) : number(from_double(DType::F64, number)), number_type(DType::F64) {}
  Operand(std::integral auto number) : number(static_cast<Bits>(number)) {}

  Vec like(const Vec& model) const;

  Vec vec;
  Bits number = 0;
  DType number_type = DType::I64;
};

Vec operator+(const Operand& a, const Operand& b);
Vec operator-(const Operand& a, const Operand& b);
Vec operator*(const Operand& a, const Operand& b);
Vec operator/(const Operand& a, const Operand& b);  ///< Integers round toward 0, here and in `%`.
Vec operator%(const Operand& a, const Operand& b);
Vec operator&(const Operand& a, const Operand& b);
Vec operator|(const Operand& a, const Operand& b);
Vec operator^(const Operand& a, const Operand& b);
Vec operator<<(const Operand& a, const Operand& b);
Vec operator>>(const Operand& a, const Operand& b);
Vec operator<(const Operand& a, const Operand& b);
Vec operator<=(const Operand& a, const Operand& b);
inline Vec operator>(const Operand& a, const Operand& b) { return b < a; }
inline Vec operator>=(const Operand& a, const Operand& b) { return b <= a; }
Vec equal(const Operand& a, const Operand& b);
Vec unequal(const Operand& a, const Operand& b);
Vec operator-(const Vec& x);
Vec operator~(const Vec& x);
Vec is_nan(const Vec& x);
Vec select(const Vec& condition, const Operand& a, const Operand& b);
// These give `a` where either is NaN, as one instruction of x86 does.
Vec lesser(const Operand& a, const Operand& b);
Vec greater(const Operand& a, const Operand& b);

/// a b + c, rounded once if the machine can.
Vec multiply_add(const Vec& a, const Operand& b, const Operand& c);
/// Lets LLVM fuse the float operation that gave `x` with another that is marked so.
Vec contractible(const Vec& x);
/// Calls one of LLVM's intrinsics, such as "llvm.sqrt", whose operands and result have one type.
Vec intrinsic(const char* name, Vecs operands);
/// Calls an intrinsic that has one signature; the operands' bits are taken as its types, and the result's as `result`.
Vec machine_intrinsic(const char* name, const Vecs& operands, DType result);

/// Converts among `bool`, the integers, `f32` and `f64`. A float that is out of an integer's range gives poison.
Vec cast(const Vec& x, DType to);
/// The same bits. A type of another size changes the count of lanes.
Vec bitcast(const Vec& x, DType to);
/// The instruction that converts `f32` to `f16`, or back.
Vec cast_half(const Vec& x);

/// Repeats a scalar; a vector must have `lanes` lanes already.
Vec splat(const Vec& x, int lanes);
/// Lane i of the result is lane `source(i)` of `a` followed by `b`.
Vec shuffle(const Vec& a, const Vec& b, int lanes, const std::function<int(int)>& source);
Vec shuffle(const Vec& x, int lanes, const std::function<int(int)>& source);
/// Drops lanes from the end, or repeats the last.
Vec resized(const Vec& x, int lanes);
/// `x`, with all of its lanes worked out even if some go unused.
Vec in_full(const Vec& x);
Vec lane_of(const Vec& x, int lane);
Vec join_lanes(const Vecs& scalars);
/// Whether any lane of a `bool` is true.
Vec any_lane(const Vec& mask);

/// `address` moved by `count` elements of type `element`.
Vec offset(const Vec& address, const Operand& count, DType element = DType::U8);
Vec address_bits(const Vec& address);
// Memory needs no alignment, and holds a `bool` as a byte.
Vec load(const Vec& address, DType type, int lanes = 1);
Vec load_address(const Vec& address);
void store(const Vec& address, const Vec& value);
/// Fills a struct whose fields all take 64 bits.
void store_fields(const Vec& address, const Vecs& fields);
/// Stores around the caches, to a multiple of 16.
void store_streaming(const Vec& address, const Vec& value);
void store_releasing(const Vec& address, const Vec& value);
void prefetch(const Vec& address, int cache_level);
// These three give the old value.
/// On integers, by any `op` but `Cas`.
Vec update_atomically(AtomicOp op, const Vec& address, const Vec& value);
Vec compare_and_swap(const Vec& address, const Vec& expected, const Vec& value);
/// Replaces what is at `address` with `next` of it, by compare and swap.
Vec update_atomically(const Vec& address, DType type, const std::function<Vec(const Vec&)>& next);

}  // namespace kiln::cpu
