#pragma once

// A product in thread IR, on any matrix unit.

#include <variant>

#include "compiler/gpu/lower/emit/tile.h"
#include "compiler/gpu/units/dot_plan.h"

namespace kiln::gpu {

/// In shared memory, and marked as read, or in the operand's `whole_layout`.
using DotSource = std::variant<SharedTile, RegisterTile>;

struct DotSources {
  DotSource a;
  DotSource b;
  RegisterTile a_scales;
  RegisterTile b_scales;
};

/// A block's columns of it, and what counts the products that have been started there.
struct TensorMemory {
  int columns = 0;
  Reg address{};
  Reg mbarriers{};
  Builder::Variable commits{};
};

/// What an asynchronous unit updates in place: registers, or columns of tensor memory.
struct Accumulator {
  Variables variables;
  Regs written;  ///< those that a wait must name
  const TensorMemory* memory = nullptr;
  int column = 0;
};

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
  /// From and to the registers of the plan's accumulator layout.
  void (*assign)(Emitter&, const DotPlan&, Accumulator&, const Regs& values) = nullptr;
  Regs (*read)(Emitter&, const DotPlan&, const Accumulator&) = nullptr;
  /// Starts one group of instructions.
  void (*start)(Emitter&, const DotPlan&, const DotSources&, Accumulator&, const MmaPart&) = nullptr;
  /// Waits until at most `pending` groups are unfinished. After it, the `written` registers may be read.
  void (*wait)(Emitter&, const TensorMemory*, int pending, const Regs& written) = nullptr;
};

extern const MmaEmitter kFmaEmitter;
extern const MmaEmitter kDot4Emitter;
extern const MmaEmitter kWarpEmitter;  ///< for `inst::Mma`

/// The operands of one step along k, which have been read and not yet multiplied.
struct PendingStep {
  Variables a;
  Variables b;
};

/// One that adds nothing.
PendingStep no_pending_step(Emitter& e, const DotPlan& plan);

/// Adds a b to the registers of the plan's accumulator. A `pending` step goes first, and the last one takes its place.
Regs multiply(Emitter& e, const DotPlan& plan, const DotSources& sources, Regs accumulator,
              const PendingStep* pending = nullptr);
void multiply_pending(Emitter& e, const DotPlan& plan, const PendingStep& pending, Regs& accumulator);

/// Starts a product that `can_overlap`.
void start_multiply(Emitter& e, const DotPlan& plan, const DotSources& sources, Accumulator& accumulator,
                    bool overwrites);

/// The words or `f64`s that one instruction takes for the result at `result`, in the step that starts at `k`.
Regs operand_fragment(Emitter& e, const DotPlan& plan, const DotOperand& operand, const RegisterTile& source,
                      Element result, int k);

/// The first register of each instruction's part of the accumulator, less those that hold only padding.
std::vector<int> accumulator_fragments(const DotPlan& plan);
/// Of each thread, in one such part, for a unit whose warps work together.
int fragment_registers(const Emitter& e, const DotPlan& plan);

}  // namespace kiln::gpu
