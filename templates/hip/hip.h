#pragma once

// The primitives that cuda.h has too, for AMD GPUs from gfx900. They use only the compiler's built-in functions.

#include "templates/common/emulation.h"

namespace kiln {

/// thread_index, block_x, block_y, grid_x: where a thread is.
KILN_DEVICE i32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
KILN_DEVICE i32 block_x() { return __builtin_amdgcn_workgroup_id_x(); }
KILN_DEVICE i32 block_y() { return __builtin_amdgcn_workgroup_id_y(); }
KILN_DEVICE i32 grid_x() { return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x(); }

/// Vector: as the matrix instructions take their operands.
template <typename T, int kLength>
using Vector __attribute__((vector_size(kLength * sizeof(T)))) = T;

/// pin_result: keeps a WMMA where it is written. It reads every lane's operands, but LLVM takes it for a per-lane
/// instruction and would sink it into the branch of a masked store.
template <typename T>
KILN_DEVICE T pin_result(T value) {
#ifdef __AMDGCN__
  asm volatile("" : "+v"(value));
#endif
  return value;
}

/// Raw: the type through which a T is moved, in one access that may alias any other.
template <typename T>
struct Raw {
  typedef T __attribute__((may_alias)) Type;
};
template <>
struct Raw<u32x2> {
  typedef u32 __attribute__((vector_size(8), may_alias)) Type;
};
template <>
struct Raw<u32x4> {
  typedef u32 __attribute__((vector_size(16), may_alias)) Type;
};

/// shared_memory: all that the block has.
extern __attribute__((shared, aligned(16))) char shared_memory[];

/// load_shared: a plain load.
template <typename T>
KILN_DEVICE T load_shared(i32 address, i32 offset) {
  return bit_cast<T>(*(const typename Raw<T>::Type*)(shared_memory + address + offset));
}

/// store_shared: a plain store.
template <typename T>
KILN_DEVICE void store_shared(i32 address, i32 offset, T value) {
  *(typename Raw<T>::Type*)(shared_memory + address + offset) = bit_cast<typename Raw<T>::Type>(value);
}

/// KILN_IN_GLOBAL: a pointer that the compiler knows to be global.
#define KILN_IN_GLOBAL(T, address, offset) \
  ((T __attribute__((address_space(1)))*)((char __attribute__((address_space(1)))*)(address) + (offset)))

/// load_global: a plain load.
template <typename T>
KILN_DEVICE T load_global(i64 address, i64 offset) {
  return bit_cast<T>(*KILN_IN_GLOBAL(typename Raw<T>::Type, address, offset));
}

/// store_global: a plain store.
template <typename T>
KILN_DEVICE void store_global(i64 address, i64 offset, T value) {
  *KILN_IN_GLOBAL(typename Raw<T>::Type, address, offset) = bit_cast<typename Raw<T>::Type>(value);
}

/// load_global_if: gives `value` unless `wanted`.
template <typename T, int kOffset, int kMemory>
KILN_DEVICE T load_global_if(bool wanted, i64 address, T value) {
  auto raw = bit_cast<typename Raw<T>::Type>(value);
  if (wanted) raw = *KILN_IN_GLOBAL(typename Raw<T>::Type, address, kOffset);
  return bit_cast<T>(raw);
}

/// buffer_load: LLVM's intrinsics, by name, since Clang has built-in functions for them only from version 19.
#define KILN_BUFFER_LOAD(name, suffix, ...)                                            \
  __attribute__((device)) __VA_ARGS__ name(Vector<i32, 4> buffer, i32 own, i32 common, \
                                           i32 policy) __asm("llvm.amdgcn.raw.buffer.load." suffix);
KILN_BUFFER_LOAD(buffer_load_1, "i8", u8)
KILN_BUFFER_LOAD(buffer_load_2, "i16", u16)
KILN_BUFFER_LOAD(buffer_load_4, "i32", u32)
KILN_BUFFER_LOAD(buffer_load_8, "v2i32", Vector<u32, 2>)
KILN_BUFFER_LOAD(buffer_load_16, "v4i32", Vector<u32, 4>)
template <int kBytes>
KILN_DEVICE auto buffer_load(Vector<i32, 4> buffer, i32 own, i32 common) {
  if constexpr (kBytes == 1) return buffer_load_1(buffer, own, common, 0);
  if constexpr (kBytes == 2) return buffer_load_2(buffer, own, common, 0);
  if constexpr (kBytes == 4) return buffer_load_4(buffer, own, common, 0);
  if constexpr (kBytes == 8) return buffer_load_8(buffer, own, common, 0);
  if constexpr (kBytes == 16) return buffer_load_16(buffer, own, common, 0);
}

/// load_buffer: gives zeros unless `wanted`, by an offset past the buffer's end.
template <typename T, int kOffset>
KILN_DEVICE T load_buffer(i64 address, i32 own, i32 common, bool wanted) {
#ifdef __GFX9__
  constexpr i32 kFormat = 0x00027000;  // of 32-bit data
#else
  constexpr i32 kFormat = 0x31027000;  // the same, with bounds in bytes
#endif
  const Vector<i32, 4> buffer = {i32(__builtin_amdgcn_readfirstlane(i32(address))),
                                 i32(__builtin_amdgcn_readfirstlane(i32(address >> 32 & 0xFFFF))), 0x7FFFFFFF, kFormat};
  const u32 offset = (wanted ? u32(own) : 0x80000000u) + kOffset;
  return bit_cast<T>(buffer_load<sizeof(T)>(buffer, offset, __builtin_amdgcn_readfirstlane(common)));
}

/// opaque: the same value, which the compiler cannot work with ahead of this place.
KILN_DEVICE i32 opaque(i32 value) { return pin_result(value); }

/// keep_live: waits here for the loads that give these.
template <typename T>
KILN_DEVICE void use_value([[maybe_unused]] T value) {
#ifdef __AMDGCN__
  asm volatile("" ::"v"(+value));
#endif
}
template <typename... Values>
KILN_DEVICE void keep_live(Values... values) {
  (use_value(values), ...);
}

/// uniform: a quotient that all lanes share. Only the vector unit divides, and LLVM would keep all that follows there.
KILN_DEVICE u32 uniform(u32 value) { return __builtin_amdgcn_readfirstlane(value); }

/// join_halves: LLVM makes one v_perm_b32 of a vector, and three instructions of shifts and masks.
template <typename T>
KILN_DEVICE u32 join_halves(T low, T high) {
  return bit_cast<u32>(Vector<u16, 2>{bit_cast<u16>(low), bit_cast<u16>(high)});
}

/// KILN_RELAXED: the order and the scope of every atomic. The compiler numbers the agent's scope 4.
#define KILN_RELAXED __ATOMIC_RELAXED, 4

/// load_coherent, store_coherent: relaxed atomics at device scope.
template <typename T>
KILN_DEVICE T load_coherent(i64 address, i64 offset) {
  return __hip_atomic_load(KILN_IN_GLOBAL(T, address, offset), KILN_RELAXED);
}
template <typename T>
KILN_DEVICE void store_coherent(i64 address, i64 offset, T value) {
  __hip_atomic_store(KILN_IN_GLOBAL(T, address, offset), value, KILN_RELAXED);
}

/// atomic_add: on 4- and 8-byte types. It gives the old value.
template <typename T>
KILN_DEVICE T atomic_add(i64 address, T value) {
  return __hip_atomic_fetch_add(KILN_IN_GLOBAL(T, address, 0), value, KILN_RELAXED);
}

/// KILN_ATOMIC: defines an atomic on global memory, which gives the old value, and its twin on shared memory.
#define KILN_ATOMIC(name, function)                                      \
  template <typename T>                                                  \
  KILN_DEVICE T name(i64 address, T value) {                             \
    return function(KILN_IN_GLOBAL(T, address, 0), value, KILN_RELAXED); \
  }                                                                      \
  template <typename T>                                                  \
  KILN_DEVICE void name##_shared(i32 address, T value) {                 \
    function((T*)(shared_memory + address), value, KILN_RELAXED);        \
  }

/// atomic_min, atomic_min_shared: on integers.
KILN_ATOMIC(atomic_min, __hip_atomic_fetch_min)

/// atomic_max, atomic_max_shared: on integers.
KILN_ATOMIC(atomic_max, __hip_atomic_fetch_max)

/// atomic_and, atomic_and_shared: on `u32` and `u64`.
KILN_ATOMIC(atomic_and, __hip_atomic_fetch_and)

/// atomic_or, atomic_or_shared: on `u32` and `u64`.
KILN_ATOMIC(atomic_or, __hip_atomic_fetch_or)

/// atomic_xor, atomic_xor_shared: on `u32` and `u64`.
KILN_ATOMIC(atomic_xor, __hip_atomic_fetch_xor)

/// atomic_exchange: on `u32` and `u64`.
KILN_ATOMIC(atomic_exchange, __hip_atomic_exchange)

/// atomic_add_shared: on integers, and on `f32`.
template <typename T>
KILN_DEVICE void atomic_add_shared(i32 address, T value) {
  __hip_atomic_fetch_add((T*)(shared_memory + address), value, KILN_RELAXED);
}

/// atomic_cas: on `u32` and `u64`. It gives the old value.
template <typename T>
KILN_DEVICE T atomic_cas(i64 address, T value, T expected) {
  __hip_atomic_compare_exchange_strong(KILN_IN_GLOBAL(T, address, 0), &expected, value, __ATOMIC_RELAXED, KILN_RELAXED);
  return expected;
}

/// shuffle_lane: the value of that lane, counted modulo the width of the wave.
template <typename T>
KILN_DEVICE T shuffle_lane(T value, i32 lane) {
#ifdef __GFX9__
  constexpr u32 width = 64;
#else
  constexpr u32 width = 32;
#endif
  return bit_cast<T>(__builtin_amdgcn_ds_bpermute(lane % width * 4, bit_cast<i32>(value)));
}

/// shuffle_xor: the value of lane ^ n.
template <typename T>
KILN_DEVICE T shuffle_xor(T value, i32 n) {
  return shuffle_lane(value, thread_index() ^ n);
}

/// shuffle_up: the value of lane - n.
template <typename T>
KILN_DEVICE T shuffle_up(T value, i32 n) {
  return shuffle_lane(value, thread_index() - n);
}

/// shuffle_down: the value of lane + n.
template <typename T>
KILN_DEVICE T shuffle_down(T value, i32 n) {
  return shuffle_lane(value, thread_index() + n);
}

/// dpp_move: by one of the data-parallel primitives' patterns, which stay within a row of 16 lanes.
template <int kPattern, typename T>
KILN_DEVICE T dpp_move(T value) {
  return bit_cast<T>(__builtin_amdgcn_update_dpp(0, bit_cast<i32>(value), kPattern, 15, 15, true));
}

/// dpp_up: the value of lane - n, if that is in this row.
template <int kDistance, typename T>
KILN_DEVICE T dpp_up(T value) {
  return dpp_move<0x110 + kDistance>(value);
}

/// dpp_down: the value of lane + n, if that is in this row.
template <int kDistance, typename T>
KILN_DEVICE T dpp_down(T value) {
  return dpp_move<0x100 + kDistance>(value);
}

/// dpp_xor: the value of lane ^ n, with no trip through shared memory where the generation has a way.
template <int kMask, typename T>
KILN_DEVICE T dpp_xor(T value) {
  if constexpr (kMask < 4) return dpp_move<0xE4 ^ kMask * 0x55>(value);  // a permutation of each four lanes
#ifndef __GFX9__
  if constexpr (kMask < 16) return dpp_move<0x160 + kMask % 16>(value);
  if constexpr (kMask == 16) {
    const u32 bits = bit_cast<u32>(value);
    return bit_cast<T>(__builtin_amdgcn_permlanex16(bits, bits, 0x76543210, 0xFEDCBA98, false, false));
  }
#else
  if constexpr (kMask == 4) return dpp_move<0x141>(dpp_xor<3>(value));  // each eight lanes, mirrored
  if constexpr (kMask == 8) return dpp_move<0x128>(value);              // the row, rotated
#endif
#ifdef __gfx950__
  if constexpr (kMask == 16 || kMask == 32) {
    const u32 bits = bit_cast<u32>(value);
    const auto swapped = kMask == 16 ? __builtin_amdgcn_permlane16_swap(bits, bits, false, false)
                                     : __builtin_amdgcn_permlane32_swap(bits, bits, false, false);
    return bit_cast<T>((thread_index() & kMask) != 0 ? u32(swapped[0]) : u32(swapped[1]));
  }
#endif
  return shuffle_xor(value, kMask);
}

/// sync_warp: a barrier.
KILN_DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

/// sync_block: a barrier.
KILN_DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/// pause_for: gives way to other waves, in units of 64 cycles.
template <int kNanoseconds>
KILN_DEVICE void pause_for() {
  __builtin_amdgcn_s_sleep(kNanoseconds < 4000 ? kNanoseconds / 64 + 1 : 64);
}

/// print_line: the compiler turns `printf` into calls to the host.
extern "C" __attribute__((device)) int printf(const char* format, ...);
#define print_line printf

/// fail_assertion: stops the launch.
KILN_DEVICE void fail_assertion(const char* message, const char* file, u32 line) {
  print_line("%s:%u: assertion failed: %s\n", file, line, message);
  __builtin_trap();
}

/// dot4_same_signs: with the bytes taken as A and B, which are one type.
template <typename A, typename B>
KILN_DEVICE i32 dot4_same_signs(u32 a, u32 b, i32 c) {
  return A(-1) < 1 ? __builtin_amdgcn_sdot4(a, b, c, false) : __builtin_amdgcn_udot4(a, b, c, false);
}

/// dot4_any_signs: with the bytes taken as A and B.
template <typename A, typename B>
KILN_DEVICE i32 dot4_any_signs(u32 a, u32 b, i32 c) {
  return __builtin_amdgcn_sudot4(A(-1) < 1, a, B(-1) < 1, b, c, false);
}

/// from_f16: exact.
KILN_DEVICE f32 from_f16(f16 x) { return bit_cast<_Float16>(x); }

/// to_f16: rounds to the nearest.
KILN_DEVICE f16 to_f16(f32 x) { return bit_cast<f16>(_Float16(x)); }

/// to_bf16: rounds to the nearest.
KILN_DEVICE bf16 to_bf16(f32 x) {
#ifdef __gfx950__
  return bit_cast<bf16>(__bf16(x));
#else
  return to_bf16_emulated(x);
#endif
}

/// pack_f16: rounds two values into a word.
KILN_DEVICE u32 pack_f16(f32 low, f32 high) { return to_f16(low) | u32(to_f16(high)) << 16; }

/// pack_bf16: rounds two values into a word.
KILN_DEVICE u32 pack_bf16(f32 low, f32 high) { return to_bf16(low) | u32(to_bf16(high)) << 16; }

/// saturate_to_i32: toward zero. NaN gives 0.
KILN_DEVICE i32 saturate_to_i32(f32 x) { return saturate<i32>(x); }

/// fast_exp2: approximate. It flushes subnormals, as the next four do.
KILN_DEVICE f32 fast_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }

/// fast_exp4: approximate.
KILN_DEVICE f32 fast_exp4(f32 x) { return fast_exp2(x + x); }

/// fast_log2: approximate.
KILN_DEVICE f32 fast_log2(f32 x) { return __builtin_amdgcn_logf(x); }

/// fast_reciprocal: approximate.
KILN_DEVICE f32 fast_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }

/// fast_rsqrt: approximate.
KILN_DEVICE f32 fast_rsqrt(f32 x) { return __builtin_amdgcn_rsqf(x); }

/// rough_sqrt: for `fast_sqrt`.
KILN_DEVICE f32 rough_sqrt(f32 x) { return __builtin_amdgcn_sqrtf(x); }

/// rough_sin: for `fast_sin`. The instruction takes turns, and on some generations at most 256 of them.
KILN_DEVICE f32 rough_sin(f32 x) { return __builtin_amdgcn_sinf(__builtin_amdgcn_fractf(x * 0.159154943f)); }

/// rough_cos: the same, for `fast_cos`.
KILN_DEVICE f32 rough_cos(f32 x) { return __builtin_amdgcn_cosf(__builtin_amdgcn_fractf(x * 0.159154943f)); }

/// rough_tanh: for the language's `fast_tanh`.
KILN_DEVICE f32 rough_tanh(f32 x) { return 1.f - 2.f * fast_reciprocal(1.f + fast_exp2(x * 2.88539008f)); }

/// KILN_MATH: a function of the vendor's library, for `f32` and `f64`.
#define KILN_MATH(name) ocml_##name
#define KILN_OCML(name, parameters32, parameters64, arguments)                       \
  extern "C" __attribute__((device, const)) f32 __ocml_##name##_f32 parameters32;    \
  extern "C" __attribute__((device, const)) f64 __ocml_##name##_f64 parameters64;    \
  KILN_DEVICE f32 ocml_##name parameters32 { return __ocml_##name##_f32 arguments; } \
  KILN_DEVICE f64 ocml_##name parameters64 { return __ocml_##name##_f64 arguments; }
#define KILN_UNARY(name) KILN_OCML(name, (f32 x), (f64 x), (x))
// clang-format off
KILN_UNARY(fabs) KILN_UNARY(floor) KILN_UNARY(ceil) KILN_UNARY(rint) KILN_UNARY(exp) KILN_UNARY(exp2) KILN_UNARY(log)
KILN_UNARY(log2) KILN_UNARY(log1p) KILN_UNARY(sqrt) KILN_UNARY(rsqrt) KILN_UNARY(sin) KILN_UNARY(cos) KILN_UNARY(tanh)
KILN_UNARY(erf)
KILN_OCML(fmod, (f32 x, f32 y), (f64 x, f64 y), (x, y))
KILN_OCML(fma, (f32 x, f32 y, f32 z), (f64 x, f64 y, f64 z), (x, y, z))
// clang-format on

}  // namespace kiln
