// Control flow, and the instructions that touch only registers.

#include <limits>
#include <type_traits>
#include <utility>

#include "compiler/gpu/sim/machine.h"
#include "compiler/gpu/thread_ir/verify.h"
#include "runtime/support/fail.h"
#include "runtime/support/overloaded.h"
#include "runtime/types/scalar_text.h"

namespace kiln::gpu::sim {

Mask Warp::where(Reg condition) {
  Mask mask = true_lanes(lanes(slot(condition), 0));
  if (width() > kFileLanes) mask |= Mask{true_lanes(lanes(slot(condition), kFileLanes))} << kFileLanes;
  return mask & active;
}

void Warp::require_all_lanes() const {
  if (active != all) fault("divergent: every lane must take part, but only lanes {:#x} do", active);
}

std::int64_t Warp::uniform(Reg reg) {
  const int first = std::countr_zero(active) % width();
  const std::int64_t value = integer(reg, first);
  for_each_lane(active, [&](int lane) {
    if (integer(reg, lane) != value) fault("divergent: lanes {} and {} give different addresses", first, lane);
  });
  return value;
}

namespace {

/// Sets the instruction's result in each active lane.
template <typename ValueOf>
void produce(Warp& warp, const ValueOf& value_of) {
  const Reg result = warp.instruction().results[0];
  for_each_lane(warp.active, [&](int lane) { warp.set(result, lane, value_of(lane)); });
}

DType result_type(const Warp& warp) { return warp.slot(warp.instruction().results[0]).type; }

void execute(Warp& warp, const inst::Index& index) {
  produce(warp, [&](int lane) {
    const std::array values = {warp.index * warp.width() + lane, warp.block.x, warp.block.y, warp.launch.grid_x};
    return static_cast<Bits>(values[static_cast<std::size_t>(index.kind)]);
  });
}

void execute(Warp& warp, const OneOf<inst::Asm, inst::Opaque> auto& /*kind*/) {
  produce(warp, [&](int lane) { return warp.get(warp.instruction().operands[0], lane); });
}

void execute(Warp& warp, const inst::Compute& compute) {
  const std::vector<Reg>& operands = warp.instruction().operands;
  const DType result = result_type(warp);
  const DType operand = warp.slot(operands.back()).type;
  // Neighbouring lanes often have equal operands.
  std::array<Bits, 3> values = {};
  std::optional<Bits> known;
  produce(warp, [&](int lane) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Bits value = warp.get(operands[i], lane);
      if (std::exchange(values[i], value) != value) known.reset();
    }
    if (!known) known = evaluate(compute.op, result, operand, values[0], values[1], values[2]);
    return *known;
  });
}

void execute(Warp& warp, const inst::Pack& /*pack*/) {
  const std::vector<Reg>& parts = warp.instruction().operands;
  const auto bits = static_cast<std::size_t>(width_of(warp.slot(parts[0]).type));
  produce(warp, [&](int lane) {
    Bits whole = 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      whole |= (warp.get(parts[i], lane) & ((Bits{1} << bits) - 1)) << (i * bits);
    }
    return normalize(result_type(warp), whole);
  });
}

void execute(Warp& warp, const inst::Unpack& unpack) {
  const Reg whole = warp.instruction().operands[0];
  const DType type = result_type(warp);
  const int shift = width_of(type) * unpack.part;
  produce(warp, [&](int lane) { return normalize(type, warp.get(whole, lane) >> shift); });
}

void execute(Warp& warp, const inst::PackRounded& pack) {
  const std::vector<Reg>& parts = warp.instruction().operands;
  produce(warp, [&](int lane) {
    const auto rounded = [&](Reg reg) { return convert(pack.type, DType::F32, warp.get(reg, lane)); };
    return rounded(parts[0]) | rounded(parts[1]) << 16;
  });
}

void execute(Warp& warp, const inst::ComputePair& pair) {
  const std::vector<Reg>& words = warp.instruction().operands;
  produce(warp, [&](int lane) {
    const auto half = [&](int shift) {
      const auto wide = [&](Reg word) {
        return convert(DType::F32, pair.type, warp.get(word, lane) >> shift & 0xFFFF);
      };
      const Bits result = evaluate(pair.op, DType::F32, DType::F32, wide(words[0]), wide(words[1]), 0);
      return convert(pair.type, DType::F32, result) << shift;
    };
    return half(0) | half(16);
  });
}

void assign(Warp& warp, Reg variable, Reg value) {
  if (warp.active != warp.all) {
    return for_each_lane(warp.active, [&](int lane) { warp.set(variable, lane, warp.get(value, lane)); });
  }
  const Slot& to = warp.slot(variable);
  const auto bytes = static_cast<std::size_t>(kFileLanes * (to.is_wide ? 8 : 4));
  for (int lane = 0; lane < warp.width(); lane += kFileLanes) {
    std::memmove(warp.lanes(to, lane), warp.lanes(warp.slot(value), lane), bytes);
  }
}

void execute(Warp& warp, const inst::Assign& /*assign*/) {
  assign(warp, warp.instruction().operands[0], warp.instruction().operands[1]);
}

void execute(Warp& warp, const inst::Shuffle& shuffle) {
  constexpr std::uint32_t arbitrary = 0x7FDEAD00;  // NaN as a float
  warp.require_all_lanes();
  const Instruction& instruction = warp.instruction();
  for (int lane = 0; lane < warp.width(); ++lane) {
    const std::int64_t n = warp.integer(instruction.operands[1], lane);
    const std::array sources = {n, lane ^ n, lane - n, lane + n};
    const std::int64_t source = sources[static_cast<std::size_t>(shuffle.mode)];
    const bool exists = n >= 0 && source >= 0 && source < warp.width() &&
                        (!shuffle.is_in_row || source / kDppRowLanes == lane / kDppRowLanes);
    warp.set_word(instruction.results[0], lane,
                  exists ? warp.word(instruction.operands[0], static_cast<int>(source)) : arbitrary);
  }
}

Outcome execute(Warp& /*warp*/, const inst::Pause& /*pause*/) { return Outcome::Yield; }

void execute(Warp& warp, const inst::Print& print) {
  if (!warp.launch.options.print) return;
  for_each_lane(warp.active, [&](int lane) {
    std::string line = print.text;
    for (const Reg reg : warp.instruction().operands)
      line += " " + format_scalar(warp.slot(reg).type, warp.get(reg, lane));
    warp.launch.options.print(line);
  });
}

void execute(Warp& warp, const inst::Trap& trap) {
  fail("{}: assertion failed: {}", position_of(warp.launch.program, warp.instruction()), trap.message);
}

/// A `Declare` with no value, and the hints.
void execute(Warp& /*warp*/, const OneOf<inst::Declare, inst::Prefetch, inst::PrefetchTensorMap> auto& /*kind*/) {}

void execute(
    Warp& warp,
    const OneOf<inst::Dot4, inst::If, inst::For, inst::While, inst::MemoryEffect, inst::BufferAddress> auto& /*kind*/) {
  bug("{} is never a step by itself", name_of(warp.instruction()));
}

Outcome execute_any(Warp& warp, const Instruction& instruction) {
  return std::visit(
      [&](const auto& kind) {
        using Kind = std::decay_t<decltype(kind)>;
        if constexpr (std::is_same_v<decltype(execute(warp, kind)), Outcome>) {
          return execute(warp, kind);
        } else {
          execute(warp, kind);
          // Blocks speak to each other through these, so this is where their order matters.
          bool yields = std::is_same_v<Kind, inst::Atomic> && !instruction.results.empty();
          if constexpr (requires { kind.coherent; }) yields = kind.coherent;
          return yields ? Outcome::Yield : Outcome::Continue;
        }
      },
      instruction.kind);
}

void watch_access(Warp& warp, Reg reg, bool writes) {
  const Slot& slot = warp.slot(reg);
  if (slot.watch < 0) return;
  RegisterHazards& watch = warp.watches[static_cast<std::size_t>(slot.watch)];
  if (!writes && (watch.unassigned & warp.active) != 0) fault("reads a variable that is unassigned");
  if (!writes && !slot.is_accumulator) return;
  if (watch.busy_until > warp.groups_complete) {
    fault("race: {} a register of a wgmma that is in flight", writes ? "writes" : "reads");
  }
  if (!writes && watch.unlisted) fault("reads an accumulator that no Await has named, so the read may move above it");
  watch.unlisted = false;
  watch.unassigned &= ~warp.active;
  watch.needs_fences = warp.group_fences + 1;
}

void watch_registers(Warp& warp, const Instruction& instruction) {
  if (instruction.as<inst::Assign>() != nullptr) {
    watch_access(warp, instruction.operands[1], false);
    return watch_access(warp, instruction.operands[0], true);
  }
  for (const Reg reg : instruction.operands) watch_access(warp, reg, false);
  for (const Reg reg : instruction.results) watch_access(warp, reg, true);
  if (instruction.as<inst::Declare>() != nullptr && instruction.operands.empty()) {
    warp.watches[static_cast<std::size_t>(warp.slot(instruction.results[0]).watch)].unassigned = warp.all;
  }
}

Mask lanes_in_range(Warp& warp, const Instruction& loop) {
  Mask mask = 0;
  for_each_lane(warp.active, [&](int lane) {
    if (warp.integer(loop.results[0], lane) < warp.integer(loop.operands[1], lane)) mask |= Mask{1} << lane;
  });
  return mask;
}

void advance_index(Warp& warp, const Instruction& loop) {
  const std::int64_t highest = result_type(warp) == DType::I32 ? std::numeric_limits<std::int32_t>::max()
                                                               : std::numeric_limits<std::int64_t>::max();
  produce(warp, [&](int lane) {
    const std::int64_t index = warp.integer(loop.results[0], lane);
    const std::int64_t step = warp.integer(loop.operands[2], lane);
    if (step <= 0 || index > highest - step) fault("a step of {} from {} is not positive, or overflows", step, index);
    return static_cast<Bits>(index + step);
  });
}

void run_kernel(Warp& warp, const Step& step) {
  const auto run_on = [&](std::byte* file) {
    step.kernel(file + step.offsets[0], file + step.offsets[1], file + step.offsets[2], file + step.offsets[3]);
  };
  run_on(warp.files.data());
  if (warp.active >> kFileLanes != 0) run_on(warp.files.data() + warp.launch.code.file_bytes);
}

/// Carries out a step that only steers, and gives the next one.
std::uint32_t steer(Warp& warp, const Step& step) {
  const Instruction& source = *step.source;
  switch (step.action) {
    case Action::If: {
      const Mask taken = warp.where(source.operands[0]);
      warp.saved.push_back({warp.active, warp.active & ~taken});
      warp.active = taken;
      break;
    }
    case Action::Else: warp.active = warp.saved.back()[1]; break;
    case Action::Loop:
      warp.saved.push_back({warp.active, 0});
      if (!source.results.empty()) assign(warp, source.results[0], source.operands[0]);
      break;
    case Action::ForTest: warp.active = lanes_in_range(warp, source); break;
    case Action::WhileTest: warp.active = warp.where(source.operands[0]); break;
    case Action::Rejoin:
      warp.active = warp.saved.back()[0];
      warp.saved.pop_back();
      break;
    default: bug("this step does not steer");
  }
  return warp.active == 0 ? step.jump : warp.step + 1;
}

void finish(Warp& warp) {
  warp.finished = true;
  warp.block.at_exit.learn(warp.clock);
  if (--warp.block.running_warps == 0) retire(warp);
}

bool run_steps(Warp& warp, int trips) {
  const Step* steps = warp.launch.code.steps.data();
  for (bool moved = false;; moved = true) {
    const Step& step = steps[warp.step];
    switch (step.action) {
      case Action::Kernel:
        run_kernel(warp, step);
        ++warp.step;
        break;
      case Action::Execute: {
        const Outcome outcome = execute_any(warp, *step.source);
        if (outcome == Outcome::Block) return moved;
        ++warp.step;
        if (outcome == Outcome::Yield) return true;
        break;
      }
      case Action::RegisterHazards:
        watch_registers(warp, *step.source);
        ++warp.step;
        break;
      case Action::ForNext:
        advance_index(warp, *step.source);
        warp.step = step.jump;
        if (--trips == 0) return true;
        break;
      case Action::WhileNext:
        warp.step = step.jump;
        ++warp.block.cluster->spins;
        return true;
      case Action::Exit: finish(warp); return true;
      case Action::If:
      case Action::Else:
      case Action::Loop:
      case Action::ForTest:
      case Action::WhileTest:
      case Action::Rejoin: warp.step = steer(warp, step); break;
    }
  }
}

}  // namespace

bool run(Warp& warp, int trips) {
  try {
    const std::uint64_t waited_for = warp.waits_for;
    return run_steps(warp, trips) || warp.waits_for != waited_for;
  } catch (const SimulationFault& error) {
    const Launch& launch = warp.launch;
    const Instruction* source = launch.code.steps[warp.step].source;
    const std::string what =
        source == nullptr ? "the end" : fmt::format("{}: {}", position_of(launch.program, *source), name_of(*source));
    fault("{} in warp {} of block ({}, {}) of {} on {}: {}", what, warp.index, warp.block.x, warp.block.y,
          launch.function.name, launch.target.name, error.what());
  }
}

}  // namespace kiln::gpu::sim
