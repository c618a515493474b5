#include "compiler/gpu/explain/instructions.h"

#include <fmt/core.h>

#include <span>

#include "compiler/gpu/thread_ir/verify.h"
#include "compiler/gpu/units/matrix_units.h"
#include "runtime/support/overloaded.h"
#include "runtime/types/dtype.h"
#include "runtime/types/scalar_text.h"

namespace kiln::gpu {
namespace {

std::string describe_access(const Function& function, std::span<const Reg> values, Space space, std::string_view verb) {
  return fmt::format("{}-byte {} {}", std::ssize(values) * size_of(function.type_of(values[0])),
                     space == Space::Global ? "global" : "shared", verb);
}

std::string describe_product(std::string_view unit, int m, int n, int k, DType type) {
  return fmt::format("{} m{}n{}k{} {}", unit, m, n, k,
                     type == DType::F32 && unit.ends_with("mma") ? "tf32" : name_of(type));
}

std::string list_of(const Function& function, const std::vector<Reg>& registers) {
  std::string list;
  for (const Reg reg : registers) {
    const Register& known = function.registers[index_of(reg)];
    list += list.empty() ? "" : ", ";
    list += known.constant ? format_scalar(known.type, *known.constant) : fmt::format("%{}", index_of(reg));
  }
  return list;
}

void write(const Function& function, const Block& block, std::size_t indent, std::string& text) {
  for (const Instruction& instruction : block) {
    text.append(indent, ' ');
    if (!instruction.results.empty()) {
      text += fmt::format("{}: {} = ", list_of(function, instruction.results),
                          name_of(function.type_of(instruction.results[0])));
    }
    text += fmt::format("{} ({})  // line {}\n", describe(instruction, function),
                        list_of(function, instruction.operands), instruction.position.line);
    for (const Block& inner : instruction.blocks) {
      if (&inner != instruction.blocks.data() && !inner.empty()) text.append(indent, ' ').append("Else\n");
      write(function, inner, indent + 2, text);
    }
  }
}

}  // namespace

std::string describe(const Instruction& instruction, const Function& function) {
  using Text = std::string;
  return std::visit(
      Overloaded{
          [](const inst::Compute& compute) { return Text(name_of(compute.op)); },
          [&](const inst::Load& load) { return describe_access(function, instruction.results, load.space, "load"); },
          [&](const inst::LoadBuffer& /*load*/) {
            return describe_access(function, instruction.results, Space::Global, "buffer load");
          },
          [](const inst::TmemMma& /*product*/) { return Text("tcgen05.mma"); },
          [](const inst::TmemLoad& /*load*/) { return Text("tcgen05.ld"); },
          [](const inst::TmemStore& /*store*/) { return Text("tcgen05.st"); },
          [&](const inst::Store& store) {
            return describe_access(function, std::span(instruction.operands).subspan(2), store.space, "store");
          },
          [&](const inst::Atomic& atomic) {
            const char* way = atomic.space == Space::Shared                                   ? "shared "
                              : instruction.operands.size() > 3 && atomic.op == AtomicOp::Add ? "vector "
                                                                                              : "";
            return fmt::format("{}atomic {}", way, name_of(atomic.op));
          },
          [](const inst::CopyAsync& copy) { return fmt::format("{}-byte cp.async", copy.bytes); },
          [](const inst::Mma& product) {
            return describe_product(name_of(product.unit), product.m, product.n, product.k, product.a_type);
          },
          [](const inst::WarpgroupMma& product) {
            return describe_product("wgmma", 64, product.n, 32 / size_of(product.a_type), product.a_type);
          },
          [](const inst::TensorLoad& load) { return Text(load.multicast != 0 ? "TMA multicast" : "TMA load"); },
          [](const inst::TensorStore& /*store*/) { return Text("TMA store"); },
          [](const inst::LoadMatrix& /*load*/) { return Text("ldmatrix"); },
          [](const inst::StoreMatrix& /*store*/) { return Text("stmatrix"); },
          [](const inst::ComputePair& pair) {
            return fmt::format("{} of two {}", name_of(pair.op), name_of(pair.type));
          },
          [](const inst::Dot4& /*dot*/) { return Text("dot4"); },
          [](const inst::Shuffle& /*shuffle*/) { return Text("shuffle"); },
          [](const inst::Barrier& barrier) {
            return Text(barrier.scope == inst::Barrier::Scope::Warp ? "warp barrier" : "barrier");
          },
          [](const inst::Prefetch& /*prefetch*/) { return Text("prefetch"); },
          [&](const OneOf<inst::Index, inst::Asm, inst::Pack, inst::Unpack, inst::PackRounded, inst::Declare,
                          inst::Assign, inst::Pause, inst::Commit, inst::Await, inst::Fence, inst::MbarrierInit,
                          inst::MbarrierArrive, inst::MbarrierWait, inst::PrefetchTensorMap, inst::SetRegisters,
                          inst::TmemAllocate, inst::TmemFree, inst::TmemCommit, inst::Opaque, inst::If, inst::For,
                          inst::While, inst::Print, inst::Trap, inst::MemoryEffect,
                          inst::BufferAddress> auto& /*other*/) { return Text(name_of(instruction)); }},
      instruction.kind);
}

std::string to_string(const Function& function) {
  std::string text = fmt::format("{}({})\n", function.name, list_of(function, function.parameters));
  write(function, function.body, 2, text);
  return text;
}

}  // namespace kiln::gpu
