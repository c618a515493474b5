#include "frontend/jit/backend.h"

#include "compiler/cpu/cpu.h"
#include "compiler/gpu/gpu.h"
#include "compiler/gpu/print/print.h"
#include "compiler/vendor/vendor.h"
#include "runtime/fail.h"

namespace kiln {
namespace {

vendor::Request request_of(const Backend& backend) { return {backend.target, backend.ptx, backend.driver_version}; }

std::string report_of(const vendor::Output& output, const gpu::Program& program) {
  std::string report = output.compiler;
  for (const gpu::Function& function : program.functions) {
    report += fmt::format("; {} threads, {} bytes of shared memory", function.threads, function.shared_bytes);
    for (const vendor::EntryReport& entry : output.entries) {
      if (entry.name != function.name) continue;
      report += fmt::format(", {} registers, {} bytes of spills, {} bytes of stack", entry.registers, entry.spill_bytes,
                            entry.stack_bytes);
    }
  }
  for (const std::string& notice : output.notices) report += "; " + notice;
  return report;
}

}  // namespace

std::optional<std::string> Backend::identity() const {
  std::optional<std::string> compiler;
  if (target.kind != TargetKind::Cpu) {
    compiler = vendor::identity(request_of(*this));
  } else if (cpu::available()) {
    compiler = cpu::identity(target);
  }
  if (compiler) compiler->append(compiler_digest());
  return compiler;
}

std::string Backend::why_no_compiler() const {
  if (target.kind == TargetKind::Cpu) {
    return "this build of Kiln has no CPU compiler; build it with -DKILN_WITH_LLVM=ON, or use the interpreter";
  }
  return fmt::format("{} was not found; install it with: {}", target.kind == TargetKind::Cuda ? "NVRTC" : "hiprtc",
                     vendor::install_command(request_of(*this)));
}

std::vector<Proposal> Backend::propose(const ir::Kernel& kernel, const Variant& variant, const SizeClass& sizes) const {
  if (target.kind != TargetKind::Cpu) return gpu::propose(kernel, variant, sizes, target);
  return cpu::propose(kernel, variant, sizes, target);
}

std::string Backend::print(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule) const {
  if (target.kind == TargetKind::Cpu) return cpu::emit_source(kernel, variant, schedule, target);
  return gpu::print_source(gpu::lower(kernel, variant, schedule, target), target);
}

Backend::Output Backend::compile(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule) const {
  if (target.kind == TargetKind::Cpu) return {cpu::compile(kernel, variant, schedule, target), "LLVM"};
  const gpu::Program program = gpu::lower(kernel, variant, schedule, target);
  const vendor::Output output = vendor::compile(gpu::print_source(program, target), request_of(*this));
  return {{target.name, output.format, output.code, program.recipe}, report_of(output, program)};
}

}  // namespace kiln
