#include "compiler/gpu/sim/lanes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <vector>

#include "compiler/gpu/sim/special_functions.h"
#include "runtime/support/fma.h"
#include "runtime/support/immortal.h"
#include "runtime/types/small_float.h"

namespace kiln::gpu::sim {
namespace {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

/// The kernel that applies a lambda of three operands, with no captures, to each lane.
template <typename A, typename B = A, typename C = B, typename Lambda>
LaneKernel ternary(Lambda /*lambda*/) {
  return [](std::byte* __restrict result, const std::byte* a, const std::byte* b, const std::byte* c) {
    for (int i = 0; i < kFileLanes; ++i) {
      write_lane(result, i, Lambda{}(read_lane<A>(a, i), read_lane<B>(b, i), read_lane<C>(c, i)));
    }
  };
}

template <typename T, typename Lambda>
LaneKernel binary(Lambda /*lambda*/) {
  return ternary<T>([](T a, T b, T /*c*/) { return Lambda{}(a, b); });
}

template <typename T, typename Lambda>
LaneKernel unary(Lambda /*lambda*/) {
  return ternary<T>([](T a, T /*b*/, T /*c*/) { return Lambda{}(a); });
}

template <typename T>
LaneKernel comparison(ScalarOp op) {
  switch (op) {
    case ScalarOp::Eq: return binary<T>([](T a, T b) -> u32 { return a == b; });
    case ScalarOp::Ne: return binary<T>([](T a, T b) -> u32 { return a != b; });
    case ScalarOp::Lt: return binary<T>([](T a, T b) -> u32 { return a < b; });
    case ScalarOp::Le: return binary<T>([](T a, T b) -> u32 { return a <= b; });
    default: return nullptr;
  }
}

template <typename T>
LaneKernel integer_kernel(ScalarOp op) {
  using U = std::make_unsigned_t<T>;
  switch (op) {
    case ScalarOp::Add: return binary<U>([](U a, U b) { return a + b; });
    case ScalarOp::Sub: return binary<U>([](U a, U b) { return a - b; });
    case ScalarOp::Mul: return binary<U>([](U a, U b) { return a * b; });
    case ScalarOp::And: return binary<U>([](U a, U b) { return a & b; });
    case ScalarOp::Or: return binary<U>([](U a, U b) { return a | b; });
    case ScalarOp::Xor: return binary<U>([](U a, U b) { return a ^ b; });
    case ScalarOp::Shl: return binary<U>([](U a, U b) { return a << (b & (8 * sizeof a - 1)); });
    case ScalarOp::Shr: return binary<T>([](T a, T b) { return a >> (static_cast<U>(b) & (8 * sizeof a - 1)); });
    case ScalarOp::Min: return binary<T>([](T a, T b) { return std::min(a, b); });
    case ScalarOp::Max: return binary<T>([](T a, T b) { return std::max(a, b); });
    case ScalarOp::Div: return std::is_signed_v<T> ? nullptr : binary<U>([](U a, U b) { return b == 0 ? 0 : a / b; });
    case ScalarOp::Mod: return std::is_signed_v<T> ? nullptr : binary<U>([](U a, U b) { return b == 0 ? 0 : a % b; });
    default: return comparison<T>(op);
  }
}

template <typename T>
LaneKernel float_kernel(ScalarOp op) {
  static constexpr T nan = std::numeric_limits<T>::quiet_NaN();
  switch (op) {
    case ScalarOp::Add: return binary<T>([](T a, T b) { return a + b; });
    case ScalarOp::Sub: return binary<T>([](T a, T b) { return a - b; });
    case ScalarOp::Mul: return binary<T>([](T a, T b) { return a * b; });
    case ScalarOp::Div: return binary<T>([](T a, T b) { return a / b; });
    case ScalarOp::Neg: return unary<T>([](T a) { return -a; });
    case ScalarOp::Abs: return unary<T>([](T a) { return std::abs(a); });
    case ScalarOp::Min: return binary<T>([](T a, T b) { return std::isunordered(a, b) ? nan : std::min(a, b); });
    case ScalarOp::Max: return binary<T>([](T a, T b) { return std::isunordered(a, b) ? nan : std::max(a, b); });
    case ScalarOp::Fma: return ternary<T>([](T a, T b, T c) { return fused_multiply_add(a, b, c); });
    default: return comparison<T>(op);
  }
}

template <float (*kFunction)(float)>
LaneKernel function_kernel() {
  return unary<float>([](float a) { return kFunction(a); });
}

/// What the printed source computes, and not what `evaluate` would.
LaneKernel f32_kernel(ScalarOp op) {
  switch (op) {
    case ScalarOp::FastDiv: return binary<float>([](float a, float b) { return fast_divide(a, b); });
    case ScalarOp::Exp: return function_kernel<fast_exp>();
    case ScalarOp::Exp2: return function_kernel<fast_exp2>();
    case ScalarOp::Exp4: return function_kernel<fast_exp4>();
    case ScalarOp::Log: return function_kernel<fast_log>();
    case ScalarOp::Log2: return function_kernel<fast_log2>();
    case ScalarOp::Log1p: return function_kernel<fast_log1p>();
    case ScalarOp::Rsqrt: return function_kernel<fast_rsqrt>();
    case ScalarOp::Tanh: return function_kernel<fast_tanh>();
    case ScalarOp::Sigmoid: return function_kernel<fast_sigmoid>();
    case ScalarOp::Softplus: return function_kernel<fast_softplus>();
    default: return float_kernel<float>(op);
  }
}

LaneKernel copy_kernel(DType type) {
  return size_of(type) == 8 ? unary<u64>([](u64 a) { return a; }) : unary<u32>([](u32 a) { return a; });
}

LaneKernel conversion(DType to, DType from) {
  if (to == from) return copy_kernel(to);
  if (to == DType::F32 && from == DType::BF16) return unary<u32>([](u32 a) { return a << 16; });
  if (to == DType::F32 && from == DType::F16) {
    return unary<u32>([](u32 a) { return values_of(DType::F16)[a & 0xFFFF]; });
  }
  if (to == DType::F32 && from == DType::I32) return unary<i32>([](i32 a) { return static_cast<float>(a); });
  if (is_float(from) || !is_integer(to) || size_of(to) < 4) return nullptr;
  if (lane_bytes(to) == lane_bytes(from)) return copy_kernel(to);
  if (size_of(to) == 4) return unary<u64>([](u64 a) { return static_cast<u32>(a); });
  return is_signed_integer(from) ? unary<i32>([](i32 a) { return i64{a}; }) : unary<u32>([](u32 a) { return u64{a}; });
}

LaneKernel compute_kernel(ScalarOp op, DType result, DType operand) {
  if (op == ScalarOp::Convert) return conversion(result, operand);
  if (op == ScalarOp::Bitcast) return size_of(result) >= 4 ? copy_kernel(result) : nullptr;
  if (op == ScalarOp::Select) {
    return size_of(result) == 8 ? ternary<u32, u64>([](u32 a, u64 b, u64 c) { return a != 0 ? b : c; })
                                : ternary<u32>([](u32 a, u32 b, u32 c) { return a != 0 ? b : c; });
  }
  switch (operand) {
    case DType::Bool: return op == ScalarOp::Not ? unary<u32>([](u32 a) { return a ^ 1; }) : integer_kernel<u32>(op);
    case DType::I32: return integer_kernel<i32>(op);
    case DType::U32: return integer_kernel<u32>(op);
    case DType::I64: return integer_kernel<i64>(op);
    case DType::U64: return integer_kernel<u64>(op);
    case DType::F32: return f32_kernel(op);
    default: return float_kernel<double>(op);
  }
}

template <typename A, typename B>
LaneKernel dot4_kernel() {
  return ternary<u32>([](u32 a, u32 b, u32 sum) {
    for (int shift = 0; shift < 32; shift += 8) {
      sum += static_cast<u32>(static_cast<A>(a >> shift) * static_cast<B>(b >> shift));
    }
    return sum;
  });
}

template <typename A>
LaneKernel dot4_kernel(bool b_signed) {
  return b_signed ? dot4_kernel<A, std::int8_t>() : dot4_kernel<A, std::uint8_t>();
}

template <DType kType>
const float* table_of() {
  const std::vector<float>& table = immortal([] {
    std::vector<float> values(std::size_t{1} << width_of(kType));
    for (u32 i = 0; i < values.size(); ++i) values[i] = static_cast<float>(decode_small_float(kType, i));
    return values;
  });
  return table.data();
}

}  // namespace

LaneKernel kernel_for(const Function& function, const Instruction& instruction) {
  if (instruction.operands.empty() || instruction.results.size() != 1) return nullptr;
  const DType result = function.type_of(instruction.results[0]);
  const DType operand = function.type_of(instruction.operands.back());
  if (const auto* compute = instruction.as<inst::Compute>()) return compute_kernel(compute->op, result, operand);
  if (instruction.as<inst::Declare>() != nullptr) return copy_kernel(result);
  if (const auto* dot = instruction.as<inst::Dot4>()) {
    return dot->a_signed ? dot4_kernel<std::int8_t>(dot->b_signed) : dot4_kernel<std::uint8_t>(dot->b_signed);
  }
  if (instruction.as<inst::Pack>() != nullptr && size_of(operand) == 2 && size_of(result) == 4) {
    return binary<u32>([](u32 a, u32 b) { return (a & 0xFFFF) | b << 16; });
  }
  const auto* unpack = instruction.as<inst::Unpack>();
  if (unpack != nullptr && size_of(operand) == 4 && size_of(result) == 2 && result != DType::I16) {
    return unpack->part == 0 ? unary<u32>([](u32 a) { return a & 0xFFFF; }) : unary<u32>([](u32 a) { return a >> 16; });
  }
  if (unpack != nullptr && size_of(operand) == 8 && size_of(result) == 4) {
    return unpack->part == 0 ? unary<u64>([](u64 a) { return static_cast<u32>(a); })
                             : unary<u64>([](u64 a) { return static_cast<u32>(a >> 32); });
  }
  return nullptr;
}

std::uint32_t true_lanes(const std::byte* lanes) {
  u32 mask = 0;
  for (int i = 0; i < kFileLanes; ++i) mask |= (read_lane<u32>(lanes, i) & 1) << i;
  return mask;
}

const float* values_of(DType type) {
  switch (type) {
    case DType::F8E4M3: return table_of<DType::F8E4M3>();
    case DType::F8E5M2: return table_of<DType::F8E5M2>();
    case DType::F8E4M3FNUZ: return table_of<DType::F8E4M3FNUZ>();
    case DType::F8E5M2FNUZ: return table_of<DType::F8E5M2FNUZ>();
    case DType::F4E2M1: return table_of<DType::F4E2M1>();
    case DType::E8M0: return table_of<DType::E8M0>();
    case DType::F16: return table_of<DType::F16>();
    default: return table_of<DType::BF16>();
  }
}

}  // namespace kiln::gpu::sim
