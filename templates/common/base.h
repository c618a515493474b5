#pragma once

// The device code that generated kernels call. A *primitive* is a paragraph that opens with `/// name, ...: summary`
// and holds no blank line. The printer pastes in those that a kernel names and those that they name in turn, in the
// order of these files: base.h, emulation.h, cuda.h and cuda_async.h or else hip.h, approximations.h,
// arithmetic.h, atomics.h.

namespace kiln {

/// KILN_DEVICE: marks a primitive.
#ifdef __CUDACC__
#pragma nv_diag_suppress 177, 550  // unused values
#define KILN_DEVICE __device__ __forceinline__
#else
#define KILN_DEVICE __attribute__((device, always_inline)) inline
#endif

/// i8, u8, i16, u16, i32, u32, i64, u64, f32, f64: the types that have arithmetic.
using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

/// f8e4m3fnuz, f8e5m2fnuz, e8m0: held as their encodings.
using f8e4m3fnuz = u8;
using f8e5m2fnuz = u8;
using e8m0 = u8;

/// f8e4m3, f8e5m2, f16, bf16: held as their encodings.
using f8e4m3 = u8;
using f8e5m2 = u8;
using f16 = u16;
using bf16 = u16;

/// u32x2: what an 8-byte access moves.
struct alignas(8) u32x2 {
  u32 x, y;
};

/// u32x4: what a 16-byte access moves.
struct alignas(16) u32x4 {
  u32 x, y, z, w;
};

/// kWritable, kReadOnly: what is known of the memory that a load reads.
enum { kWritable, kReadOnly };

/// bit_cast: between types of one size.
template <typename To, typename From>
KILN_DEVICE To bit_cast(From from) {
#ifdef __CUDACC__
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
#else
  return __builtin_bit_cast(To, from);
#endif
}

/// minimum: of integers, or of floats, where NaN wins.
template <typename T>
KILN_DEVICE T minimum(T a, T b) {
  return b < a || b != b ? b : a;
}

/// maximum: of integers, or of floats, where NaN wins.
template <typename T>
KILN_DEVICE T maximum(T a, T b) {
  return a < b || b != b ? b : a;
}

}  // namespace kiln
