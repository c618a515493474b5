#include "compiler/cpu/machine.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <string_view>

#include "runtime/support/fail.h"
#include "runtime/support/immortal.h"

namespace kiln::cpu {
namespace {

bool is_x86_processor(const std::string& name) {
  return llvm::X86::parseArchX86(name, /*Only64Bit=*/true) != llvm::X86::CK_None;
}

std::uint64_t extensions_of(const std::string& processor) {
  llvm::SmallVector<llvm::StringRef, 64> listed;
  llvm::X86::getFeaturesForCPU(processor, listed);
  llvm::StringMap<bool> features;
  for (const llvm::StringRef feature : listed) {
    features[feature] = true;
    llvm::X86::updateImpliedFeatures(feature, true, features);
  }
  std::uint64_t extensions = 0;
  for (const auto& feature : features) extensions |= extension_bit(feature.first());
  return extensions;
}

Machine detect_host() {
  Machine machine{host_platform(), "generic"};
  char* name = LLVMGetHostCPUName();
  if (machine.is_arm() || is_x86_processor(name)) machine.tuning = name;
  LLVMDisposeMessage(name);
  return machine;
}

Machine host_machine() {
  const Machine& host = immortal([] { return detect_host(); });
  if (host.platform.isa == Isa::Other) fail("Kiln compiles for x86-64 and AArch64, and this processor is neither");
  return host;
}

Machine named_machine(const std::string& name, bool windows) {
  if (name == "aarch64" || name == "arm64") return {{Isa::AArch64, windows}, "generic"};
  if (name == "avx") return {{Isa::X86_64, windows, extensions_of("x86-64-v2") | extension_bit("avx")}, "sandybridge"};
  if (!is_x86_processor(name)) {
    fail(
        "unknown processor `{}`: after `cpu:` comes x86-64, x86-64-v2, avx, x86-64-v3, x86-64-v4, aarch64, or LLVM's "
        "name of an x86-64 processor, such as haswell or znver3, and then perhaps -windows",
        name);
  }
  return {{Isa::X86_64, windows, extensions_of(name)}, name.starts_with("x86-64") ? "generic" : name};
}

}  // namespace

Machine machine_for(const Target& target) {
  constexpr std::string_view kPrefix = "cpu:";
  constexpr std::string_view kWindows = "-windows";
  ensure(target.kind == TargetKind::Cpu, "the CPU back end is given a CPU target");
  if (!target.name.starts_with(kPrefix)) return host_machine();
  std::string name = target.name.substr(kPrefix.size());
  const bool windows = name.ends_with(kWindows);
  if (windows) name.resize(name.size() - kWindows.size());
  return named_machine(name, windows);
}

}  // namespace kiln::cpu
