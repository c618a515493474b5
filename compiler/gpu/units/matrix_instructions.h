#pragma once

#include <string_view>

#include "compiler/gpu/thread_ir/thread_ir.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

/// Which bit of a matrix's row or column each bit of a register's or a lane's number is, lowest first: "k0 m3 k3".
/// Registers count single elements, and "-" marks a bit that only repeats data.
struct Fragment {
  std::string_view registers;
  std::string_view lanes;
};

/// One row of the table of matrix instructions: D[m, n] = C[m, n] + A[m, k] B[k, n] on one warp.
struct MatrixInstruction {
  Feature feature;
  inst::MatrixUnit unit;
  std::uint32_t types;  ///< a mask of the `DType`s that each operand may have
  int m;
  int n;
  int k;
  int products_per_clock;  ///< of a multiprocessor, roughly
  Fragment a;
  Fragment b;
  Fragment c;
};

/// The best instruction that `target` has for these operands, or null. `f32` operands get an exact one unless `tf32`.
const MatrixInstruction* find_matrix_instruction(const Target& target, DType a, DType b, bool tf32);

}  // namespace kiln::gpu
