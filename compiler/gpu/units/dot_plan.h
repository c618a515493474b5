#pragma once

// Instruction selection for one `dot`: which matrix instruction does it, and the layouts in which that takes the
// operands and leaves the accumulator.

#include <string>

#include "compiler/gpu/units/matrix_units.h"
#include "compiler/layout/blocked.h"

namespace kiln::gpu {

/// A product to be done, and what its surroundings prefer.
struct DotProblem {
  ir::Type a;
  ir::Type b;
  ir::Type c;
  bool tf32 = false;
  bool whole_rows = false;  ///< Warps should not split a row of the result, since it is reduced or multiplied next.
  bool a_along_m = false;   ///< A is contiguous along m, and not along k.
  bool b_along_n = false;
  bool is_scaled = false;
  bool may_use_tensor_memory = true;
};

/// One operand, as the instructions of one step along k take it.
struct DotOperand {
  MmaOperand side = MmaOperand::A;
  ir::Shape shape;
  int k_axis = 0;
  DType type = DType::F32;  ///< that the instruction takes, which may be wider than the operand's own
  /// The first register bits are one instruction's; the others count through rows or columns, and batches.
  layout::Layout layout;
  layout::Layout k_positions;  ///< of each of one instruction's elements

  /// With every step along k in registers.
  layout::Layout whole_layout() const;
};

/// The scales of a block-scaled product, in which "k" counts blocks.
struct DotScales {
  DotOperand a;
  DotOperand b;
  bool has_nibbles = false;

  int per_step() const { return has_nibbles ? 2 : 1; }
};

struct DotPlan {
  const MatrixInstruction* instruction = nullptr;
  DotOperand a;
  DotOperand b;
  std::optional<DotScales> scaled;
  ir::Type result;
  layout::Layout accumulator;
  int n = 0;                      ///< of the instruction, which may come in several widths
  int fragment_bits = 0;          ///< the first register bits of the accumulator, which one instruction updates
  int most_unrolled = 1024;       ///< instructions, beyond which the steps along k become a loop
  int first_column = 0;           ///< in tensor memory
  bool transposes_reads = false;  ///< The target can read 16-bit elements from shared memory across their order.
  std::string passed_over;        ///< `not UNIT: why`, if a better unit could not be used

  const MatrixUnit& unit() const { return *instruction->unit; }
  int k_step() const { return instruction->k; }
  bool sums_narrowly() const { return instruction->has(MatrixInstruction::kSumsNarrowly); }
  /// Whether an operand of that type may lie in shared memory with k as its outer axis, at no more cost.
  bool reads_either_order(DType type) const { return k_step() == 1 || (transposes_reads && size_of(type) == 2); }
  /// Whether it may be left to run while its warps go on to other work.
  bool can_overlap() const { return unit().is_asynchronous && !sums_narrowly(); }
};

DotPlan plan_dot(const DotProblem& problem, const Target& target, layout::Threads threads);

/// Whether some unit can do a scaled product, with any number of warps that it allows.
bool can_scale(const DotProblem& problem, const Target& target);

/// The rows that a product needs to use the target's best unit, if several warps share that unit. Otherwise 0.
int rows_for_warp_groups(const Target& target);

}  // namespace kiln::gpu
