#pragma once

// The primitives that hip.h has too, for NVIDIA GPUs from sm_50.

#include "templates/common/emulation.h"

namespace kiln {

/// thread_index, block_x, block_y, grid_x: where a thread is.
KILN_DEVICE i32 thread_index() { return threadIdx.x; }
KILN_DEVICE i32 block_x() { return blockIdx.x; }
KILN_DEVICE i32 block_y() { return blockIdx.y; }
KILN_DEVICE i32 grid_x() { return gridDim.x; }

/// shared_memory: all that the block has.
extern __shared__ __align__(1024) char shared_memory[];

/// load_shared: a plain load.
template <typename T>
KILN_DEVICE T load_shared(i32 address, i32 offset) {
  return *reinterpret_cast<const T*>(shared_memory + address + offset);
}

/// store_shared: a plain store.
template <typename T>
KILN_DEVICE void store_shared(i32 address, i32 offset, T value) {
  *reinterpret_cast<T*>(shared_memory + address + offset) = value;
}

/// store_shared_if: keeps the arithmetic of the address out of the `if`, which then needs no branch.
template <typename T>
KILN_DEVICE void store_shared_if(bool wanted, i32 address, i32 offset, T value) {
  asm("" : "+r"(address));
  if (wanted) store_shared(address, offset, value);
}

/// in_global: a pointer that the compiler knows to be global.
template <typename T>
KILN_DEVICE T* in_global(i64 address, i64 offset = 0) {
  return reinterpret_cast<T*>(static_cast<char*>(__cvta_global_to_generic(address)) + offset);
}

/// load_global: a plain load.
template <typename T>
KILN_DEVICE T load_global(i64 address, i64 offset) {
  return *in_global<const T>(address, offset);
}

/// store_global: a plain store.
template <typename T>
KILN_DEVICE void store_global(i64 address, i64 offset, T value) {
  if constexpr (sizeof(T) == 16) {  // NVRTC splits the second of two neighbours into four words
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address + offset), "r"(value.x), "r"(value.y),
                 "r"(value.z), "r"(value.w)
                 : "memory");
  } else {
    *in_global<T>(address, offset) = value;
  }
}

/// load_global_if: gives `value` unless `wanted`. With no branch, a run of these is in flight together.
// `volatile` keeps a load that was issued early from sinking to its use. ptxas still schedules it freely.
// clang-format off
#define KILN_LOAD_AS(memory, clobbers, qualifiers, rest, predicate, ...)                                        \
  if constexpr (kMemory == (memory))                                                                            \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " predicate ", 0; @p ld.global" qualifiers rest "; }"          \
                 : __VA_ARGS__ : "r"(u32(wanted)), "l"(address), "n"(kOffset) clobbers);
#define KILN_LOAD_IF(...)                              \
  KILN_LOAD_AS(kWritable, : "memory", "", __VA_ARGS__) \
  KILN_LOAD_AS(kReadOnly, , ".nc", __VA_ARGS__)
// clang-format on
template <typename T, int kOffset, int kMemory>
KILN_DEVICE T load_global_if(bool wanted, i64 address, T value) {
  if constexpr (sizeof(T) == 1) {
    u16 bits = u8(value);
    KILN_LOAD_IF(".u8 %0, [%2+%3]", "%1", "+h"(bits))
    return T(bits);
  } else if constexpr (sizeof(T) == 2) {
    u16 bits = value;
    KILN_LOAD_IF(".b16 %0, [%2+%3]", "%1", "+h"(bits))
    return T(bits);
  } else if constexpr (sizeof(T) == 4) {
    u32 bits = bit_cast<u32>(value);
    KILN_LOAD_IF(".b32 %0, [%2+%3]", "%1", "+r"(bits))
    return bit_cast<T>(bits);
  } else if constexpr (sizeof(T) == 8) {
    u32x2 bits = bit_cast<u32x2>(value);
    KILN_LOAD_IF(".v2.b32 {%0, %1}, [%3+%4]", "%2", "+r"(bits.x), "+r"(bits.y))
    return bit_cast<T>(bits);
  } else {
    KILN_LOAD_IF(".v4.b32 {%0, %1, %2, %3}, [%5+%6]", "%4", "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w))
    return value;
  }
}

/// load_coherent, store_coherent: relaxed atomics at device scope.
#if __CUDA_ARCH__ >= 700
#define KILN_COHERENT ".relaxed.gpu.global"
#else
#define KILN_COHERENT ".volatile.global"
#endif
template <typename T>
KILN_DEVICE T load_coherent(i64 address, i64 offset) {
  T value;
  if constexpr (sizeof(T) == 4) {
    asm volatile("ld" KILN_COHERENT ".b32 %0, [%1];" : "=r"(value) : "l"(address + offset) : "memory");
  } else {
    asm volatile("ld" KILN_COHERENT ".b64 %0, [%1];" : "=l"(value) : "l"(address + offset) : "memory");
  }
  return value;
}
template <typename T>
KILN_DEVICE void store_coherent(i64 address, i64 offset, T value) {
  if constexpr (sizeof(T) == 4) {
    asm volatile("st" KILN_COHERENT ".b32 [%0], %1;" ::"l"(address + offset), "r"(value) : "memory");
  } else {
    asm volatile("st" KILN_COHERENT ".b64 [%0], %1;" ::"l"(address + offset), "l"(value) : "memory");
  }
}

/// atomic_add: on `u32`, `u64` and `f32`, and on `f64` from sm_60. It gives the old value.
template <typename T>
KILN_DEVICE T atomic_add(i64 address, T value) {
  return ::atomicAdd(in_global<T>(address), value);
}

/// atomic_add_f32x2: from sm_90. PTX has the instruction since CUDA 12.1.
KILN_DEVICE void atomic_add_f32x2(i64 address, f32 x, f32 y) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(address), "f"(x), "f"(y) : "memory");
#else
  atomic_add(address, x);
  atomic_add(address + 4, y);
#endif
}

/// atomic_add_f32x4: the same, for four.
KILN_DEVICE void atomic_add_f32x4(i64 address, f32 x, f32 y, f32 z, f32 w) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(x), "f"(y), "f"(z), "f"(w)
               : "memory");
#else
  atomic_add_f32x2(address, x, y);
  atomic_add_f32x2(address + 8, z, w);
#endif
}

/// atomic_add_f16: from sm_70.
KILN_DEVICE void atomic_add_f16(i64 address, f16 value) {
  asm volatile("red.global.add.noftz.f16 [%0], %1;" ::"l"(address), "h"(value) : "memory");
}

/// atomic_add_bf16: from sm_90.
KILN_DEVICE void atomic_add_bf16(i64 address, bf16 value) {
  asm volatile("red.global.add.noftz.bf16 [%0], %1;" ::"l"(address), "h"(value) : "memory");
}

/// KILN_ATOMIC: defines an atomic on global memory, which gives the old value, and its twin on shared memory.
#define KILN_ATOMIC(name, function)                                   \
  template <typename T>                                               \
  KILN_DEVICE T name(i64 address, T value) {                          \
    return ::function(in_global<T>(address), value);                  \
  }                                                                   \
  template <typename T>                                               \
  KILN_DEVICE void name##_shared(i32 address, T value) {              \
    ::function(reinterpret_cast<T*>(shared_memory + address), value); \
  }

/// atomic_min, atomic_min_shared: on integers.
KILN_ATOMIC(atomic_min, atomicMin)

/// atomic_max, atomic_max_shared: on integers.
KILN_ATOMIC(atomic_max, atomicMax)

/// atomic_and, atomic_and_shared: on `u32` and `u64`.
KILN_ATOMIC(atomic_and, atomicAnd)

/// atomic_or, atomic_or_shared: on `u32` and `u64`.
KILN_ATOMIC(atomic_or, atomicOr)

/// atomic_xor, atomic_xor_shared: on `u32` and `u64`.
KILN_ATOMIC(atomic_xor, atomicXor)

/// atomic_exchange: on `u32` and `u64`.
KILN_ATOMIC(atomic_exchange, atomicExch)

/// atomic_add_shared: on integers, and on `f32`.
template <typename T>
KILN_DEVICE void atomic_add_shared(i32 address, T value) {
  ::atomicAdd(reinterpret_cast<T*>(shared_memory + address), value);
}

/// atomic_cas: on `u32` and `u64`. It gives the old value.
template <typename T>
KILN_DEVICE T atomic_cas(i64 address, T value, T expected) {
  return ::atomicCAS(in_global<T>(address), expected, value);
}

/// shuffle_lane: the value of that lane.
template <typename T>
KILN_DEVICE T shuffle_lane(T value, i32 lane) {
  return ::__shfl_sync(~0u, value, lane);
}

/// shuffle_xor: the value of lane ^ n.
template <typename T>
KILN_DEVICE T shuffle_xor(T value, i32 n) {
  return ::__shfl_xor_sync(~0u, value, n);
}

/// shuffle_up: the value of lane - n.
template <typename T>
KILN_DEVICE T shuffle_up(T value, i32 n) {
  return ::__shfl_up_sync(~0u, value, n);
}

/// shuffle_down: the value of lane + n.
template <typename T>
KILN_DEVICE T shuffle_down(T value, i32 n) {
  return ::__shfl_down_sync(~0u, value, n);
}

/// sync_warp: a barrier.
KILN_DEVICE void sync_warp() { ::__syncwarp(); }

/// sync_block: a barrier.
KILN_DEVICE void sync_block() { ::__syncthreads(); }

/// pause_for: gives way to other warps, where the GPU can.
template <int kNanoseconds>
KILN_DEVICE void pause_for() {
#if __CUDA_ARCH__ >= 700
  asm volatile("nanosleep.u32 %0;" ::"n"(kNanoseconds));
#endif
}

/// print_line: NVRTC declares `printf`.
#define print_line ::printf

/// fail_assertion: stops the launch.
KILN_DEVICE void fail_assertion(const char* message, const char* file, u32 line) {
  ::__assertfail(message, file, line, "kernel", 1);
}

/// dot4_any_signs: dp4a, with the bytes taken as A and B.
template <typename A, typename B>
KILN_DEVICE i32 dot4_any_signs(u32 a, u32 b, i32 c) {
  constexpr bool a_signed = A(-1) < 1, b_signed = B(-1) < 1;
  if constexpr (a_signed && b_signed) asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  if constexpr (a_signed && !b_signed) asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  if constexpr (!a_signed && b_signed) asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  if constexpr (!a_signed && !b_signed) asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

/// permute_bytes: each hexadecimal digit of the selector picks one of the eight bytes.
KILN_DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) { return ::__byte_perm(low, high, selector); }

/// from_f16: exact.
KILN_DEVICE f32 from_f16(f16 x) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

/// to_f16: rounds to the nearest.
KILN_DEVICE f16 to_f16(f32 x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

/// to_bf16: rounds to the nearest.
KILN_DEVICE bf16 to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
  bf16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
#else
  return to_bf16_emulated(x);
#endif
}

/// pack_f16: rounds two values into a word.
KILN_DEVICE u32 pack_f16(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return to_f16(low) | u32(to_f16(high)) << 16;
#endif
}

/// pack_bf16: rounds two values into a word.
KILN_DEVICE u32 pack_bf16(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return to_bf16_emulated(low) | u32(to_bf16_emulated(high)) << 16;
#endif
}

/// fma_f16x2: on both halves of the words, from sm_53.
KILN_DEVICE u32 fma_f16x2(u32 a, u32 b, u32 c) {
  u32 word;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
  return word;
}

/// fma_bf16x2: on both halves of the words, from sm_80.
KILN_DEVICE u32 fma_bf16x2(u32 a, u32 b, u32 c) {
  u32 word;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
  return word;
}

/// to_f8e4m3_natively: from sm_89.
KILN_DEVICE f8e4m3 to_f8e4m3_natively(f32 x) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.f), "f"(x));
  return f8e4m3(pair);
}

/// to_f8e5m2_natively: from sm_89.
KILN_DEVICE f8e5m2 to_f8e5m2_natively(f32 x) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.f), "f"(x));
  return f8e5m2(pair);
}

/// from_f8e4m3_natively: from sm_89.
KILN_DEVICE f32 from_f8e4m3_natively(f8e4m3 x) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x)));
  return from_f16(f16(pair));
}

/// from_f8e4m3x2: the two in one half of a word, as two `f16`s. From sm_89.
template <int kHalf>
KILN_DEVICE u32 from_f8e4m3x2(u32 word) {
  u16 halves[2];  // ptxas would not see through a shift
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(halves[kHalf]));
  return word;
}

/// from_f8e5m2x2: likewise. Each is the high byte of an `f16`.
template <int kHalf>
KILN_DEVICE u32 from_f8e5m2x2(u32 word) {
  return permute_bytes(word, 0, kHalf == 0 ? 0x1404 : 0x3424);
}

/// saturate_to_i32: toward zero. NaN gives 0.
KILN_DEVICE i32 saturate_to_i32(f32 x) {
  i32 result;
  asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(result) : "f"(x));
  return result;
}

/// minimum_natively: from sm_80. NaN wins.
KILN_DEVICE f32 minimum_natively(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// maximum_natively: from sm_80. NaN wins.
KILN_DEVICE f32 maximum_natively(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// KILN_APPROXIMATION: one instruction of the special function unit. It flushes subnormals.
#define KILN_APPROXIMATION(name, instruction)             \
  KILN_DEVICE f32 name(f32 x) {                           \
    asm(instruction ".approx.ftz.f32 %0, %0;" : "+f"(x)); \
    return x;                                             \
  }

/// fast_exp2: approximate.
KILN_APPROXIMATION(fast_exp2, "ex2")

/// fast_exp4: approximate. ptxas folds this doubling into the product that made x, but NVRTC would turn it into a sum.
KILN_DEVICE f32 fast_exp4(f32 x) {
  asm("mul.f32 %0, %0, 0f40000000;" : "+f"(x));
  return fast_exp2(x);
}

/// fast_log2: approximate.
KILN_APPROXIMATION(fast_log2, "lg2")

/// fast_reciprocal: approximate.
KILN_APPROXIMATION(fast_reciprocal, "rcp")

/// fast_rsqrt: approximate.
KILN_APPROXIMATION(fast_rsqrt, "rsqrt")

/// rough_sqrt: for `fast_sqrt`.
KILN_APPROXIMATION(rough_sqrt, "sqrt")

/// rough_sin: for `fast_sin`.
KILN_APPROXIMATION(rough_sin, "sin")

/// rough_cos: for `fast_cos`.
KILN_APPROXIMATION(rough_cos, "cos")

/// rough_tanh: for the language's `fast_tanh`. The instruction came with sm_75.
KILN_DEVICE f32 rough_tanh(f32 x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1.f - 2.f * fast_reciprocal(1.f + fast_exp2(x * 2.88539008f));
#endif
}

/// KILN_MATH: a function of the vendor's library, for `f32` and `f64`.
#define KILN_MATH(name) ::name

}  // namespace kiln
