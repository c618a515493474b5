#include "compiler/gpu/sim/code.h"

#include <algorithm>

namespace kiln::gpu::sim {
namespace {

class Decoder {
 public:
  explicit Decoder(const Function& function) : function_(function), lives_(function.registers.size()) {
    for (const Register& reg : function.registers) {
      code_.slots.push_back(
          {.type = reg.type, .is_wide = size_of(reg.type) == 8, .is_signed = is_signed_integer(reg.type)});
    }
  }

  Code run() && {
    survey(function_.body);
    flatten(function_.body);
    code_.steps.emplace_back();
    place_registers();
    for (Step& step : code_.steps) {
      if (step.action == Action::Kernel) resolve_offsets(step);
    }
    return std::move(code_);
  }

 private:
  /// The steps between which a register holds its value.
  struct Life {
    bool is_result = false;
    std::size_t loop_depth = 0;
    std::uint32_t first = 0;
    std::uint32_t last = 0;
  };

  void watch(Reg reg) {
    Slot& slot = code_.slots[index_of(reg)];
    if (slot.watch < 0 && !function_.registers[index_of(reg)].constant) slot.watch = code_.watches++;
  }

  void note_write(Space space, int bytes) {
    int& granule = space == Space::Shared ? code_.shared_granule : code_.global_granule;
    granule = std::min(granule, bytes);
  }

  /// Finds the registers to watch and the sizes of writes.
  void survey(const Block& block) {
    for (const Instruction& instruction : block) {
      const std::vector<Reg>& operands = instruction.operands;
      const auto stored_bytes = [&] {
        return size_of(function_.type_of(operands[2])) * static_cast<int>(operands.size() - 2);
      };
      if (instruction.as<inst::Declare>() != nullptr && operands.empty()) watch(instruction.results[0]);
      if (const auto* store = instruction.as<inst::Store>()) note_write(store->space, stored_bytes());
      if (const auto* atomic = instruction.as<inst::Atomic>())
        note_write(atomic->space, size_of(function_.type_of(operands[2])));
      if (const auto* copy = instruction.as<inst::CopyAsync>()) note_write(Space::Shared, copy->bytes);
      if (const auto* multiply = instruction.as<inst::WarpgroupMma>()) {
        const std::size_t b = multiply->a ? 1 : 4;
        for (std::size_t i = multiply->a ? b : 0; i < operands.size(); ++i) {
          if (i != b) watch(operands[i]);
          if (i > b) code_.slots[index_of(operands[i])].is_accumulator = true;
        }
        code_.uses_async_proxy = true;
      }
      for (const Reg result : instruction.as<inst::TmemLoad>() != nullptr ? instruction.results : std::vector<Reg>{}) {
        watch(result);
        code_.slots[index_of(result)].is_accumulator = true;
      }
      if (instruction.as<inst::TmemAllocate>() != nullptr) note_write(Space::Shared, 4);
      if (instruction.as<inst::TmemMma>() != nullptr || instruction.as<inst::TensorLoad>() != nullptr ||
          instruction.as<inst::TensorStore>() != nullptr) {
        code_.uses_async_proxy = true;
      }
      for (const Block& inner : instruction.blocks) survey(inner);
    }
  }

  std::uint32_t here() const { return static_cast<std::uint32_t>(code_.steps.size()); }

  std::uint32_t add(Action action, const Instruction& source, std::uint32_t jump = 0) {
    code_.steps.push_back({.action = action, .jump = jump, .source = &source});
    return here() - 1;
  }

  void use(Reg reg) {
    Life& life = lives_[index_of(reg)];
    life.last = here();
    if (life.is_result && life.loop_depth < loops_.size()) loops_[life.loop_depth].push_back(reg);
  }

  bool needs_watching(const Instruction& instruction) const {
    if (instruction.as<inst::Await>() != nullptr || instruction.as<inst::Fence>() != nullptr ||
        instruction.as<inst::WarpgroupMma>() != nullptr) {
      return false;
    }
    const auto is_watched = [&](Reg reg) { return code_.slots[index_of(reg)].watch >= 0; };
    return std::ranges::any_of(instruction.operands, is_watched) ||
           std::ranges::any_of(instruction.results, is_watched);
  }

  void flatten(const Block& block) {
    for (const Instruction& instruction : block) {
      if (needs_watching(instruction)) add(Action::RegisterHazards, instruction);
      for (const Reg reg : instruction.operands) use(reg);
      for (const Reg reg : instruction.results) lives_[index_of(reg)] = {true, loops_.size(), here(), here()};
      if (instruction.as<inst::If>() != nullptr) {
        flatten_if(instruction);
      } else if (!instruction.blocks.empty()) {
        flatten_loop(instruction);
      } else {
        const LaneKernel kernel = kernel_for(function_, instruction);
        code_.steps[add(kernel != nullptr ? Action::Kernel : Action::Execute, instruction)].kernel = kernel;
      }
    }
  }

  void flatten_if(const Instruction& instruction) {
    std::uint32_t open = add(Action::If, instruction);
    flatten(instruction.blocks[0]);
    if (instruction.blocks.size() > 1) {
      code_.steps[open].jump = here();
      open = add(Action::Else, instruction);
      flatten(instruction.blocks[1]);
    }
    code_.steps[open].jump = here();
    add(Action::Rejoin, instruction);
  }

  void flatten_loop(const Instruction& instruction) {
    const bool counts = instruction.as<inst::For>() != nullptr;
    add(Action::Loop, instruction);
    loops_.emplace_back();
    const std::uint32_t test = add(counts ? Action::ForTest : Action::WhileTest, instruction);
    flatten(instruction.blocks[0]);
    for (const Reg reg : instruction.operands) use(reg);
    for (const Reg reg : instruction.results) use(reg);
    for (const Reg reg : loops_.back()) lives_[index_of(reg)].last = here();
    loops_.pop_back();
    add(counts ? Action::ForNext : Action::WhileNext, instruction, test);
    code_.steps[test].jump = here();
    add(Action::Rejoin, instruction);
  }

  void place_registers() {
    std::array<std::vector<std::uint32_t>, 2> unused;  // narrow and wide
    const auto unused_for = [&](const Slot& slot) -> auto& { return unused[slot.is_wide ? 1 : 0]; };
    const auto place = [&](Slot& slot) {
      auto& offsets = unused_for(slot);
      if (offsets.empty()) {
        offsets.push_back(code_.file_bytes);
        code_.file_bytes += static_cast<std::uint32_t>(kFileLanes * lane_bytes(slot.type));
      }
      slot.offset = offsets.back();
      offsets.pop_back();
    };

    std::vector<std::size_t> by_first;
    for (const Reg reg : function_.parameters) place(code_.slots[index_of(reg)]);
    for (std::size_t i = 0; i < lives_.size(); ++i) {
      if (function_.registers[i].constant) place(code_.slots[i]);
      if (lives_[i].is_result) by_first.push_back(i);
    }
    std::vector<std::size_t> by_last = by_first;
    std::ranges::stable_sort(by_first, {}, [&](std::size_t i) { return lives_[i].first; });
    std::ranges::stable_sort(by_last, {}, [&](std::size_t i) { return lives_[i].last; });
    auto dead = by_last.begin();
    for (const std::size_t i : by_first) {
      for (; lives_[*dead].last < lives_[i].first; ++dead) {
        unused_for(code_.slots[*dead]).push_back(code_.slots[*dead].offset);
      }
      place(code_.slots[i]);
    }
  }

  void resolve_offsets(Step& step) const {
    const std::vector<Reg>& operands = step.source->operands;
    step.offsets[0] = code_.slots[index_of(step.source->results[0])].offset;
    for (std::size_t i = 0; i < 3; ++i) {
      step.offsets[i + 1] = code_.slots[index_of(operands[std::min(i, operands.size() - 1)])].offset;
    }
  }

  const Function& function_;
  Code code_;
  std::vector<Life> lives_;
  std::vector<std::vector<Reg>> loops_;  ///< for each open loop, the registers from just outside it that it uses
};

}  // namespace

Code decode(const Function& function) { return Decoder(function).run(); }

}  // namespace kiln::gpu::sim
