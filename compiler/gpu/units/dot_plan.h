#pragma once

#include "compiler/gpu/units/matrix_instructions.h"
#include "compiler/layout/blocked.h"

namespace kiln::gpu {

inline constexpr int kWgmmaRows = 64;

/// A product to be done, and what its surroundings prefer.
struct DotProblem {
  ir::Type a;
  ir::Type b;
  ir::Type c;
  bool tf32 = false;
  bool whole_rows = false;  ///< Warps should not split a row of the result, since it is reduced or multiplied next.
  bool a_along_m = false;   ///< A is contiguous along m, and not along k.
  bool b_along_n = false;
};

/// One operand, as the instructions of one step along k take it.
struct DotOperand {
  ir::Shape shape;
  int depth_axis = 0;
  DType type = DType::F32;  ///< that the instruction takes, which may be wider than the operand's own
  /// The first register bits are one instruction's; the others count through rows or columns, and batches.
  layout::Layout layout;
  layout::Layout depths;  ///< the position along k of each of one instruction's elements

  /// With every step along k in registers.
  layout::Layout whole_layout() const;
};

struct DotPlan {
  enum class Kind : std::uint8_t { Fma, Dot4, Warp, WarpGroup };
  Kind kind = Kind::Fma;
  const MatrixInstruction* instruction = nullptr;  ///< a warp's; a warp group's fragments are made of it too
  int depth = 1;                                   ///< of one step along k
  DotOperand a;
  DotOperand b;
  ir::Type result;
  layout::Layout accumulator;
  int fragment_bits = 0;  ///< the first register bits of the accumulator, which one instruction updates
  int group_width = 0;    ///< n of a warp group's instruction
  /// Ada and Hopper sum f8 products in 13 bits, so short runs of them start from zero and are then added in f32.
  bool adds_afterwards = false;
  /// Where its sum starts. One that goes on from another product takes over that one's registers.
  enum class Start : std::uint8_t { Zero, Product, Elsewhere };
  Start start = Start::Elsewhere;
  std::vector<const ir::Op*> used_up;  ///< the earlier products whose results end in its operands
  int left_registers = 0;     ///< in which the whole left operand waits, if it does not come from shared memory
  int left_shared_bytes = 0;  ///< in which it waits otherwise, if no pipeline brings it
  std::string_view obstacle_to_wgmma;
  int most_unrolled = 1024;  ///< instructions, beyond which the steps along k become a loop
};

/// Chooses the instruction, and shares the result out among the warps.
DotPlan plan_dot(const DotProblem& problem, const Target& target, layout::Threads threads);

}  // namespace kiln::gpu
