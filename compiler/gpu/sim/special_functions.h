#pragma once

// The device's approximate functions, on the host. Each instruction of the special function unit is taken to flush
// subnormals, as it does, and otherwise to round as the C library does, which is an ulp or two better than it.

#include <cmath>

namespace kiln {

using f32 = float;

inline f32 flush_subnormal(f32 x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.F, x) : x; }

inline f32 fast_exp2(f32 x) { return flush_subnormal(std::exp2(x)); }
inline f32 fast_exp4(f32 x) { return fast_exp2(x + x); }
inline f32 fast_log2(f32 x) { return std::log2(flush_subnormal(x)); }
inline f32 fast_reciprocal(f32 x) { return flush_subnormal(1 / flush_subnormal(x)); }
inline f32 fast_rsqrt(f32 x) { return 1 / std::sqrt(flush_subnormal(x)); }

}  // namespace kiln

#define KILN_DEVICE inline
#define KILN_MATH(name) std::name
#include "templates/common/approximations.h"
#undef KILN_DEVICE
#undef KILN_MATH
