#pragma once

#include <cstdint>

#include "runtime/types/dtype.h"

namespace kiln {

/// The value of an `f16`, `bf16` or `f8` encoding.
double decode_small_float(DType type, std::uint32_t encoding);

/// The nearest encoding, ties to even. The `f8` types saturate; the others overflow to infinity.
std::uint32_t encode_small_float(DType type, double value);

}  // namespace kiln
