#include "compiler/gpu/codegen/uniformity.h"

#include <algorithm>

namespace kiln::gpu::print {
namespace {

template <typename Visit>
void walk(const Block& block, const Visit& visit) {
  for (const Instruction& instruction : block) {
    visit(instruction);
    for (const Block& inner : instruction.blocks) walk(inner, visit);
  }
}

}  // namespace

std::vector<bool> find_uniform_registers(const Function& function) {
  std::vector<bool> is_assigned(function.registers.size());
  walk(function.body, [&](const Instruction& instruction) {
    if (instruction.as<inst::Assign>() != nullptr) is_assigned[index_of(instruction.operands[0])] = true;
  });
  std::vector<bool> is_uniform;
  for (const Register& reg : function.registers) is_uniform.push_back(reg.constant.has_value());
  for (const Reg reg : function.parameters) is_uniform[index_of(reg)] = true;
  walk(function.body, [&](const Instruction& each) {
    const auto* index = each.as<inst::Index>();
    const bool passes_on =
        each.as<inst::Compute>() != nullptr || (each.as<inst::Declare>() != nullptr && !each.operands.empty());
    if (index == nullptr && !passes_on) return;
    is_uniform[index_of(each.results[0])] =
        passes_on ? !is_assigned[index_of(each.results[0])] &&
                        std::ranges::all_of(each.operands, [&](Reg reg) { return is_uniform[index_of(reg)]; })
                  : index->kind != inst::Index::Kind::Thread;
  });
  return is_uniform;
}

}  // namespace kiln::gpu::print
