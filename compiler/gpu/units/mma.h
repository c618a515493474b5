#pragma once

// A product in thread IR, on any matrix unit.

#include <variant>

#include "compiler/gpu/lower/emit/tile.h"
#include "compiler/gpu/units/dot_plan.h"

namespace kiln::gpu {

/// In shared memory, and marked as read, or in the operand's `whole_layout`.
using DotSource = std::variant<SharedTile, RegisterTile>;

/// Some of a product: the accumulator's `fragments`, over a range of k.
struct MmaPart {
  std::vector<int> fragments;
  int k_begin = 0;
  int k_end = 0;
  bool overwrites = false;  ///< The accumulator becomes the product alone.
};

/// How a matrix unit is written in thread IR. A synchronous one has `update`, and an asynchronous one the rest.
struct MmaEmitter {
  /// One instruction, on registers.
  void (*update)(Emitter&, const DotPlan&, const Regs& a, const Regs& b, std::span<Reg> c) = nullptr;

  /// Whether the unit can read the operand where it lies.
  bool (*can_read)(const layout::SharedLayout&, const DotOperand&) = nullptr;
  /// Ends the writes to registers that a later `start` reads.
  void (*ready)(Emitter&, const Regs& operand) = nullptr;
  /// Starts one group of instructions, and gives the registers that they write.
  Regs (*start)(Emitter&, const DotPlan&, const DotSource& a, const DotSource& b, const Variables& accumulator,
                const MmaPart&) = nullptr;
  /// Waits until at most `pending` groups are unfinished. After it, the `written` registers may be read.
  void (*wait)(Emitter&, int pending, const Regs& written) = nullptr;
};

extern const MmaEmitter kFmaEmitter;
extern const MmaEmitter kDot4Emitter;
extern const MmaEmitter kWarpEmitter;  ///< for `inst::Mma`

/// Adds a b to the registers of the plan's accumulator.
Regs multiply(Emitter& e, const DotPlan& plan, const DotSource& a, const DotSource& b, Regs accumulator);

/// Starts a product that `can_overlap`, and gives the registers that it writes.
Regs start_multiply(Emitter& e, const DotPlan& plan, const DotSource& a, const DotSource& b,
                    const Variables& accumulator, bool overwrites);

/// The words or `f64`s that one instruction takes for the result at `result`, in the step that starts at `k`.
Regs operand_fragment(Emitter& e, const DotPlan& plan, const DotOperand& operand, const RegisterTile& source,
                      Element result, int k);

/// The first register of each instruction's part of the accumulator, less those that hold only padding.
std::vector<int> accumulator_fragments(const DotPlan& plan);
/// Of each thread, in one such part, for a unit whose warps work together.
int fragment_registers(const Emitter& e, const DotPlan& plan);

}  // namespace kiln::gpu
