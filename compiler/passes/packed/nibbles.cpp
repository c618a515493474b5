#include "compiler/passes/packed/nibbles.h"

#include <fmt/core.h>

#include <limits>

namespace kiln::packed {
namespace {

using enum DType;
using enum ScalarOp;
using ir::Builder;
using ir::Value;

// An `f4e2m1` set into the fields of an `f16` is this many times too small.
constexpr double kF4Scale = 0x1p14;

Value with(Builder& b, ScalarOp op, Value x, double number) {
  const DType type = b.type_of(x).dtype;
  return b.apply(op, {x, b.literal(type, from_double(type, number))});
}

Value bitcast(Builder& b, Value x, DType to) {
  return b.value(ir::Elementwise{Bitcast}, {x}, {to, b.type_of(x).shape});
}

// With a last axis of that extent. Earlier axes are merged where there would be too many.
ir::Shape with_inner_axis(ir::Shape shape, int extent) {
  if (shape.size() == 4) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  shape.push_back(extent);
  return shape;
}

ir::Shape with_last(ir::Shape shape, int extent) {
  shape.back() = extent;
  return shape;
}

// Each of the `i32` words, and beside it the same shifted down by `bits`.
Value both_fields(Builder& b, Value words, int bits) {
  const ir::Shape shape = b.type_of(words).shape;
  const ir::Shape pairs = with_inner_axis(shape, 2);
  const Value repeated = b.broadcast(b.reshape(words, with_inner_axis(shape, 1)), pairs);
  return b.apply(Shr, {repeated, b.broadcast(with(b, Mul, b.iota(2), bits), pairs)});
}

// The `f16` fields of an `f4e2m1` in each 16 bits of a word, of which `ones` has the lowest.
Value as_f16_fields(Builder& b, Value words, int ones) {
  const Value magnitude = with(b, Shl, with(b, And, words, 7 * ones), 9);
  return b.apply(Or, {magnitude, with(b, Shl, with(b, And, words, 8 * ones), 12)});
}

Value low_half(Builder& b, Value words, DType type) { return b.convert(bitcast(b, b.convert(words, U16), type), F32); }

// (words & mask) ^ flips. That is one instruction of NVIDIA's, but ptxas takes two unless a constant is in a register.
Value mask_and_flip(Builder& b, Value words, std::uint32_t mask, std::uint32_t flips) {
  std::vector<ir::Assembly>& assemblies = b.kernel().assemblies;
  const std::string text = fmt::format("lop3.b32 $0, $1, {:#x}, {:#x}, 0x6a;", mask, flips);
  auto assembly = std::ranges::find(assemblies, text, &ir::Assembly::text);
  if (assembly == assemblies.end()) assembly = assemblies.insert(assembly, {"cuda", text, {I32}});
  const Value portable = with(b, Xor, with(b, And, words, mask), flips);
  return b.value(ir::Elementwise{Asm, static_cast<int>(assembly - assemblies.begin())}, {portable, words},
                 b.type_of(words));
}

// The steps between neighbours are 0.5 up to 2, then 1 up to 4, and then 2.
Value encode_f4(Builder& b, Value x) {
  const Value size = with(b, Min, b.apply(Abs, {x}), 6);
  const auto code = [&](double step, double first) {
    return with(b, Add, b.apply(Round, {with(b, Mul, size, 1 / step)}), first);
  };
  const Value high = b.apply(Select, {with(b, Lt, size, 4), code(1, 2), code(2, 4)});
  const Value magnitude = b.convert(b.apply(Select, {with(b, Lt, size, 2), code(0.5, 0), high}), I32);
  const Value sign = with(b, And, with(b, Shr, bitcast(b, x, I32), 28), 8);
  const Value nan = b.literal(I32, from_double(F4E2M1, std::numeric_limits<double>::quiet_NaN()));
  return b.convert(b.apply(Select, {b.apply(Ne, {x, x}), nan, b.apply(Or, {magnitude, sign})}), U8);
}

}  // namespace

// The sign comes from an offset and not from shifts, since a GPU makes a float of a biased byte in one step.
Value from_bits(Builder& b, Value bits, DType type) {
  const Value low = with(b, And, b.convert(bits, I32), 15);
  return b.convert(type == I4 ? with(b, Sub, with(b, Xor, low, 8), 8) : low, carrier_of(type));
}

Value to_bits(Builder& b, Value elements) { return with(b, And, b.convert(elements, I32), 15); }

Value convert(Builder& b, Value x, DType from, DType to) {
  if (from == to) return x;
  if (from == F4E2M1) x = with(b, Mul, low_half(b, as_f16_fields(b, b.convert(x, I32), 1), F16), kF4Scale);
  if (!is_packed(to)) return b.convert(x, to);
  if (to == F4E2M1) return encode_f4(b, b.convert(x, F32));
  if (!is_float(from)) return from_bits(b, x, to);
  const Value above = with(b, Max, b.convert(x, I32), to == I4 ? -8 : 0);
  return b.convert(with(b, Min, above, to == I4 ? 7 : 15), carrier_of(to));
}

Value unpack(Builder& b, Value bytes, DType type) {
  const ir::Shape shape = b.type_of(bytes).shape;
  return b.reshape(from_bits(b, both_fields(b, b.convert(bytes, I32), 4), type), with_last(shape, 2 * shape.back()));
}

// Both elements of a byte go to the halves of one word, so that each instruction serves two. A small integer that is
// set into the fraction of a float whose last place is worth 1 needs no conversion, only a subtraction.
std::optional<Value> unpack_as(Builder& b, Value bytes, DType type, DType to) {
  if (is_packed(to) || (type != F4E2M1 && to != F16 && to != BF16)) return std::nullopt;
  constexpr int kOnes = 0x10001;
  const ir::Shape shape = b.type_of(bytes).shape;
  const Value words = with(b, Mul, b.convert(bytes, I32), 0x1001);
  Value values{};
  if (type == F4E2M1) {
    values = with(b, Mul, low_half(b, both_fields(b, as_f16_fields(b, words, kOnes), 16), F16), kF4Scale);
  } else {
    const double zero = (1 << row_of(to).fraction_bits) + (type == I4 ? 8 : 0);
    const Value biased = mask_and_flip(b, words, 15 * kOnes, static_cast<std::uint32_t>(from_double(to, zero) * kOnes));
    values = with(b, Sub, low_half(b, both_fields(b, biased, 16), to), zero);
  }
  return b.convert(b.reshape(values, with_last(shape, 2 * shape.back())), to);
}

Value pack(Builder& b, Value elements) {
  const ir::Shape bytes = with_last(b.type_of(elements).shape, b.type_of(elements).shape.back() / 2);
  const ir::Shape one = with_inner_axis(bytes, 1);
  const Value pairs = b.reshape(to_bits(b, elements), with_inner_axis(bytes, 2));
  std::vector<int> offsets(one.size());
  const Value low = b.slice(pairs, offsets, one);
  offsets.back() = 1;
  const Value high = with(b, Shl, b.slice(pairs, offsets, one), 4);
  return b.convert(b.reshape(b.apply(Or, {low, high}), bytes), U8);
}

}  // namespace kiln::packed
