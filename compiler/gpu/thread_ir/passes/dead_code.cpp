// Dead code elimination. Emitters compute what might be wanted, and count on this to drop the rest.

#include <algorithm>

#include "compiler/gpu/thread_ir/passes/passes.h"

namespace kiln::gpu {
namespace {

template <typename... Kinds>
bool is_any(const Instruction& instruction) {
  return (std::holds_alternative<Kinds>(instruction.kind) || ...);
}

// The registers whose being needed is the only reason to keep the instruction. None if it has an effect.
std::span<const Reg> outputs_of(const Instruction& instruction) {
  if (is_any<inst::Assign>(instruction)) return std::span(instruction.operands).first(1);
  if (is_any<inst::Atomic, inst::For>(instruction)) return {};
  return instruction.results;
}

class Liveness {
 public:
  explicit Liveness(const Function& function) : live(function.registers.size()), writers_(function.registers.size()) {
    collect(function.body);
    while (!pending_.empty()) {
      const Instruction& instruction = *pending_.back();
      pending_.pop_back();
      for (const Reg operand : instruction.operands) {
        if (live[index_of(operand)]) continue;
        live[index_of(operand)] = true;
        pending_.insert(pending_.end(), writers_[index_of(operand)].begin(), writers_[index_of(operand)].end());
      }
    }
  }

  std::vector<bool> live;

 private:
  void collect(const Block& block) {
    for (const Instruction& instruction : block) {
      if (outputs_of(instruction).empty()) pending_.push_back(&instruction);
      for (const Reg output : outputs_of(instruction)) writers_[index_of(output)].push_back(&instruction);
      for (const Block& inner : instruction.blocks) collect(inner);
    }
  }

  std::vector<std::vector<const Instruction*>> writers_;
  std::vector<const Instruction*> pending_;
};

void sweep(Block& block, const std::vector<bool>& live) {
  for (Instruction& instruction : block) {
    for (Block& inner : instruction.blocks) sweep(inner, live);
    if (instruction.blocks.size() == 2 && instruction.blocks[1].empty()) instruction.blocks.pop_back();
  }
  std::erase_if(block, [&](const Instruction& instruction) {
    if (!instruction.blocks.empty()) return instruction.blocks.size() == 1 && instruction.blocks[0].empty();
    const std::span<const Reg> outputs = outputs_of(instruction);
    return !outputs.empty() && std::ranges::none_of(outputs, [&](Reg reg) { return live[index_of(reg)]; });
  });
}

}  // namespace

std::vector<bool> remove_dead_code(Function& function) {
  std::vector<bool> live = Liveness(function).live;
  sweep(function.body, live);
  return live;
}

}  // namespace kiln::gpu
