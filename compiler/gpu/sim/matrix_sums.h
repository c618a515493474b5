#pragma once

// How each matrix unit adds up floats. The PTX manual leaves that open, so the rows come from the measurements in
// Xie et al., "MMA-Sim: Bit-Accurate Reference Model of Tensor Cores and Matrix Cores" (arXiv 2511.10909), and from the
// model that they published.

#include <cstdint>

#include "compiler/gpu/thread_ir/thread_ir.h"
#include "runtime/target/target.h"

namespace kiln::gpu::sim {

/// An instruction adds its products to the accumulator one group after another.
struct Adder {
  enum class Kind : std::uint8_t {
    Rounded,    ///< The group and the accumulator are summed in `f64`, and rounded to the nearest.
    Flushed,    ///< Groups of four are added in pairs, in `f32`. Every subnormal, in or out, becomes 0.
    Truncated,  ///< All terms are aligned to the largest and truncated, and so is their sum.
    Floored,    ///< As `Truncated` among the products. Their sum and the accumulator are aligned rounding down.
  };
  Kind kind = Kind::Rounded;
  int group = 1;
  int aligned_bits = 0;  ///< the fraction bits that a term keeps, counted from the largest exponent
  int result_bits = 23;  ///< the fraction bits that a `Truncated` sum keeps
};

Adder adder_of(const Target& target, const inst::Mma& shape);

/// D += A B, on row-major arrays of the values that the instruction takes.
void add_products(const Adder& adder, const inst::Mma& shape, const float* a, const float* b, float* d);

}  // namespace kiln::gpu::sim
