#include "compiler/cpu/llvm/codegen.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Config/llvm-config.h>

#include <memory>
#include <mutex>

#include "runtime/support/fail.h"

namespace kiln::cpu {
namespace {

// The emitter has vectorised and unrolled already, so LLVM only tidies up. Its usual pipeline takes longer than its
// code generator and finds little more.
constexpr const char* kPasses = "function(instsimplify,early-cse,adce,simplifycfg)";

using TargetMachine = std::unique_ptr<LLVMOpaqueTargetMachine, decltype(&LLVMDisposeTargetMachine)>;

std::string take_message(char* message) {
  std::string text = message == nullptr ? "" : message;
  LLVMDisposeMessage(message);
  return text;
}

void register_targets() {
#ifdef KILN_LLVM_HAS_X86
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
#endif
#ifdef KILN_LLVM_HAS_AARCH64
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
#endif
}

// The processor is always the baseline, so that LLVM uses no extension that the loader does not check for.
TargetMachine make_target_machine(const Machine& machine) {
  static std::once_flag registered;
  std::call_once(registered, register_targets);
  const char* triple = machine.is_arm() ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu";
  LLVMTargetRef target = nullptr;
  if (LLVMGetTargetFromTriple(triple, &target, nullptr)) {
    fail("cannot compile for {}: the LLVM in this Kiln was built without it", name_of(machine.platform));
  }
  std::string features = machine.is_arm() ? "+neon,+reserve-x18" : "+sse2";  // Windows and macOS own x18.
  for (const std::string_view name : extension_names(machine.platform.extensions)) features.append(",+").append(name);
  return {LLVMCreateTargetMachine(target, triple, machine.is_arm() ? "generic" : "x86-64", features.c_str(),
                                  LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

TargetMachine prepare(const Builder& builder) {
  TargetMachine machine = make_target_machine(builder.machine());
  LLVMSetTarget(builder.module(), take_message(LLVMGetTargetMachineTriple(machine.get())).c_str());
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine.get());
  LLVMSetModuleDataLayout(builder.module(), layout);
  LLVMDisposeTargetData(layout);

  char* message = nullptr;
  const bool broken = LLVMVerifyModule(builder.module(), LLVMReturnStatusAction, &message);
  const std::string problems = take_message(message);
  if (broken) bug("the CPU back end made invalid LLVM IR: {}", problems);

  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(builder.module(), kPasses, machine.get(), options);
  LLVMDisposePassBuilderOptions(options);
  if (error != nullptr) {
    LLVMConsumeError(error);
    bug("LLVM refused the passes {}", kPasses);
  }
  return machine;
}

// Without a handler LLVM prints its errors and exits.
void note_diagnostic(LLVMDiagnosticInfoRef diagnostic, void* errors) {
  if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError) return;
  *static_cast<std::string*>(errors) += take_message(LLVMGetDiagInfoDescription(diagnostic));
}

}  // namespace

std::string llvm_version() { return LLVM_VERSION_STRING; }

std::string to_text(const Builder& builder) {
  prepare(builder);
  return take_message(LLVMPrintModuleToString(builder.module()));
}

std::string to_object(const Builder& builder) {
  const TargetMachine machine = prepare(builder);
  std::string errors;
  LLVMContextSetDiagnosticHandler(builder.context(), note_diagnostic, &errors);
  char* message = nullptr;
  LLVMMemoryBufferRef buffer = nullptr;
  const bool failed =
      LLVMTargetMachineEmitToMemoryBuffer(machine.get(), builder.module(), LLVMObjectFile, &message, &buffer);
  LLVMContextSetDiagnosticHandler(builder.context(), nullptr, nullptr);
  if (failed) bug("LLVM could not generate code: {}", take_message(message));
  std::string object(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
  LLVMDisposeMemoryBuffer(buffer);
  if (!errors.empty()) bug("LLVM could not generate code: {}", errors);
  return object;
}

}  // namespace kiln::cpu
