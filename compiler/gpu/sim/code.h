#pragma once

// A function made ready to run: a flat list of steps, and a place for each register.

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/gpu/sim/lanes.h"
#include "compiler/gpu/thread_ir/thread_ir.h"

namespace kiln::gpu::sim {

/// Where a register lives. Registers that are never live together share a place, which keeps a warp in the cache.
struct Slot {
  std::uint32_t offset = 0;  ///< in a file of registers
  DType type = DType::I32;
  bool is_wide = false;
  bool is_signed = false;
  bool is_accumulator = false;  ///< of a wgmma
  std::int32_t watch = -1;      ///< an index into a warp's watches, if any use of the register needs checking
};

enum class Action : std::uint8_t {
  Kernel,           ///< computes a result in every lane, active or not
  Execute,          ///< any other instruction without blocks
  RegisterHazards,  ///< checks the next instruction's watched registers
  If,               ///< saves the mask and narrows it; jumps to the `Else` if no lane is left
  Else,             ///< jumps to the `Rejoin` if no lane is left
  Loop,             ///< saves the mask, and sets a `For`'s index
  ForTest,          ///< jumps to the `Rejoin` if no lane is left
  ForNext,          ///< jumps to the test
  WhileTest,        ///< as `ForTest`
  WhileNext,        ///< as `ForNext`
  Rejoin,           ///< restores the mask
  Exit,
};

struct Step {
  Action action = Action::Exit;
  std::uint32_t jump = 0;
  std::array<std::uint32_t, 4> offsets = {};  ///< of a kernel's result and operands
  LaneKernel kernel = nullptr;
  const Instruction* source = nullptr;
};

struct Code {
  std::vector<Step> steps;
  std::vector<Slot> slots;  ///< by register
  std::uint32_t file_bytes = 0;
  int watches = 0;
  /// The size of the smallest write to each space. Races are tracked in units of it.
  int shared_granule = 16;
  int global_granule = 16;
  bool uses_async_proxy = false;
};

/// The result points into `function`, which must have been verified.
Code decode(const Function& function);

}  // namespace kiln::gpu::sim
