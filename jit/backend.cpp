#include "jit/backend.h"

#include <algorithm>

#include "compiler/cpu/cpu.h"
#include "compiler/gpu/codegen/print.h"
#include "compiler/gpu/explain/explain.h"
#include "compiler/gpu/gpu.h"
#include "compiler/gpu/toolchain/vendor.h"
#include "compiler/passes/split_k.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/process.h"

namespace kiln {
namespace {

vendor::Request request_of(const Backend& backend, bool line_info = false) {
  return {backend.target, backend.ptx, backend.driver_version, line_info, backend.is_portable};
}

vendor::Output compile_program(const Backend& backend, const gpu::Program& program, bool line_info = false) {
  try {
    return vendor::compile(gpu::print_source(program, backend.target, line_info), request_of(backend, line_info));
  } catch (const vendor::TooFewRegisters& error) {
    // From the last, since `kiln_k_1` is a part of `kiln_k_10`.
    const std::string_view complaint = std::string_view(error.log).substr(0, error.log.find('\n'));
    const auto named = std::find_if(
        program.functions.rbegin(), program.functions.rend(),
        [&](const gpu::Function& function) { return complaint.find(function.name) != std::string_view::npos; });
    throw DoesNotFit(error.what(), named == program.functions.rend() ? 0 : named->parallel);
  }
}

/// For lowering again, when the compilers here are older than an instruction. Throws `error` if that would not help.
Backend without_lacked_feature(Backend backend, const vendor::NoCompiler& error) {
  if (!error.lacked || !backend.target.has(*error.lacked)) throw error;
  backend.target.features &= ~set_of(*error.lacked);
  return backend;
}

const vendor::EntryReport* entry_for(const gpu::Function& function, const vendor::Output& output) {
  const auto entry = std::ranges::find(output.entries, function.name, &vendor::EntryReport::name);
  return entry == output.entries.end() ? nullptr : &*entry;
}

std::string resources_of(const gpu::Function& function, const vendor::EntryReport* entry) {
  std::string known = fmt::format("{} threads, {} bytes of shared memory", function.threads, function.shared_bytes);
  if (entry == nullptr) return known;
  return fmt::format("{}, {} registers, {} bytes of spills, {} bytes of stack", known, entry->registers,
                     entry->spill_bytes, entry->stack_bytes);
}

std::vector<int> spills_of(const vendor::Output& output, const gpu::Program& program) {
  std::vector<int> spills;
  for (const gpu::Function& function : program.functions) {
    spills.resize(function.parallel + 1);
    if (const vendor::EntryReport* entry = entry_for(function, output)) spills.back() += entry->spill_bytes;
  }
  return spills;
}

std::string report_of(const vendor::Output& output, const gpu::Program& program) {
  std::string report = output.compiler;
  for (const gpu::Function& function : program.functions)
    report += "; " + resources_of(function, entry_for(function, output));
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
    return "this build of Kiln has no CPU compiler, which needs LLVM 19 to 22 when Kiln is built";
  }
  return vendor::why_no_compiler(request_of(*this));
}

std::unique_ptr<PriceList> Backend::price_list(const ir::Kernel& kernel, const Variant& variant) const {
  if (target.kind != TargetKind::Cpu) return gpu::price_list(kernel, variant, target, gpu::machine_for(target, rates));
  return cpu::price_list(kernel, variant, target);
}

void Backend::settle(Proposals& proposals, const ir::Kernel& kernel, const Variant& variant) const {
  if (target.kind != TargetKind::Cpu) return gpu::settle(proposals, kernel, variant, target);
  const std::vector<const ir::Op*> parallels = ir::parallels_of(kernel);
  for (std::size_t i = 0; i < parallels.size(); ++i) {
    const bool has_across = ir::holds(*parallels[i], ir::is_across);
    const bool can_split = loops_to_split(kernel, variant, *parallels[i]).count() > 0;
    for (Proposal& proposal : proposals[i])
      proposal.schedule = {.splits = can_split ? proposal.schedule.splits : 1,
                           .carry_across = proposal.schedule.carry_across && has_across};
  }
}

std::string Backend::print(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule,
                           bool line_info) const {
  if (target.kind == TargetKind::Cpu) return cpu::emit_source(kernel, variant, schedule, target);
  return gpu::print_source(gpu::lower(kernel, variant, schedule, target), target, line_info);
}

Backend::Output Backend::compile(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule,
                                 bool line_info) const {
  if (target.kind == TargetKind::Cpu) {
    const os::CompilerCall call;
    return {cpu::compile(kernel, variant, schedule, target), "LLVM"};
  }
  const gpu::Program program = gpu::lower(kernel, variant, schedule, target);
  try {
    const vendor::Output output = compile_program(*this, program, line_info);
    return {{target.name, output.format, output.code, program.launch_plan},
            report_of(output, program),
            spills_of(output, program)};
  } catch (const vendor::NoCompiler& error) {
    return without_lacked_feature(*this, error).compile(kernel, variant, schedule, line_info);
  }
}

Explanation Backend::explain(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule,
                             bool compiles) const {
  if (target.kind == TargetKind::Cpu) return cpu::explain(kernel, variant, schedule, target);
  auto [program, parallels, explanation] = gpu::explain(kernel, variant, schedule, target);
  vendor::Output output;
  try {
    if (compiles && vendor::can_compile(request_of(*this))) output = compile_program(*this, program);
  } catch (const vendor::NoCompiler& error) {
    return without_lacked_feature(*this, error).explain(kernel, variant, schedule, compiles);
  }
  std::vector<Explanation::Remark> launches;
  for (std::size_t i = 0; i < parallels.size(); ++i) {
    const gpu::Function& function = program.functions[i];
    const vendor::EntryReport* entry = entry_for(function, output);
    launches.push_back(
        {parallels[i], fmt::format("{}: {}{}", function.name, resources_of(function, entry),
                                   entry == nullptr ? "; no vendor compiler has counted its registers" : "")});
    launches.push_back(
        {parallels[i], gpu::describe_occupancy(function, entry == nullptr ? 0 : entry->registers, target)});
  }
  for (const std::string& notice : output.notices)
    launches.push_back({parallels[0], output.compiler + " says: " + notice});
  explanation.remarks.insert(explanation.remarks.begin(), launches.begin(), launches.end());
  explanation.spills = spills_of(output, program);
  return explanation;
}

}  // namespace kiln
