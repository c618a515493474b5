#pragma once

// Whatever multiplies matrices, as data: the units, from plain FMA up, and the instructions of each.

#include <string_view>
#include <vector>

#include "compiler/gpu/home.h"
#include "compiler/gpu/thread_ir/thread_ir.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

struct MmaEmitter;

enum class MmaOperand : std::uint8_t { A, B };

struct MatrixUnit {
  std::string_view name;
  int warps;  ///< that run one instruction together; 0 if each thread runs its own
  const MmaEmitter* emitter;
  inst::MatrixUnit code = {};
  bool is_asynchronous = false;  ///< Its warps go on while it works.
  bool reads_shared = false;     ///< It can take both operands from shared memory, with no thread reading them.
  bool takes_a_in_registers = true;
  bool takes_b_in_registers = true;
  Home sums_in = Home::InFlight;  ///< while an asynchronous one works

  bool is_per_thread() const { return warps == 0; }
  bool accepts(MmaOperand operand, Home home) const {
    if (home == Home::Shared) return reads_shared;
    return home == Home::Registers && (operand == MmaOperand::A ? takes_a_in_registers : takes_b_in_registers);
  }
};

/// Which bit of a matrix's row or column each bit of a register's or a lane's number is, lowest first: "k0 m3 k3".
/// Registers count single elements, and "-" marks a bit that only repeats data.
struct Fragment {
  std::string_view registers;
  std::string_view lanes;
};

/// D[m, n] = C[m, n] + A[m, k] B[k, n]
struct MatrixInstruction {
  enum Trait : std::uint8_t {
    kRoundsToTf32 = 1,
    /// Ada and Hopper sum f8 products in 13 bits, so short runs of them start from zero and are then added in f32.
    kSumsNarrowly = 2,
    kNeedsWholeK = 4,  ///< The product's k must be a multiple of the instruction's.
    kScaled = 8,       ///< It takes block scales. Its k counts bytes.
    /// The hardware gets the transposed product, B'A', so that a row of the result stays in few lanes.
    kSwapsOperands = 16,
    kInTwoHalves = 32,  ///< along k, which are two of the hardware's instructions. A lane then reads 16 bytes at once.
    kNeedsWholeTiles = 64,  ///< A smaller instruction is better than one that is padded, or that leaves a warp idle.
  };

  const MatrixUnit* unit;
  Features features;
  std::uint32_t types;  ///< a mask of the `DType`s that each operand may have
  int m;
  int n;
  int k;
  double rate;  ///< of its multiply-adds, over that of the unit's f16 instruction, or of f32 FMA if it is per thread
  /// One warp's part of each matrix.
  Fragment a;
  Fragment b;
  Fragment c;
  unsigned traits = 0;
  int widest_n = 0;  ///< If it is not 0, the instruction comes in every multiple of `n` up to this.

  bool has(Trait trait) const { return (traits & trait) != 0; }
};

/// The instructions of `target` that take these types, best first. `f32` operands get exact ones unless `tf32`.
std::vector<const MatrixInstruction*> matrix_instructions(const Target& target, DType a, DType b, bool tf32,
                                                          bool is_scaled = false);

std::string_view name_of(inst::MatrixUnit code);

}  // namespace kiln::gpu
