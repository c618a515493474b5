// The commands that run nothing: target, check, compile and explain.

#include <set>

#include "compiler/cpu/cpu.h"
#include "compiler/ir/print.h"
#include "frontend/limits.h"
#include "jit/engine.h"
#include "runtime/device/resolve_target.h"
#include "runtime/store/bundle_source.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/streams.h"
#include "tools/commands/commands.h"
#include "tools/commands/doctor.h"
#include "tools/commands/layout_picture.h"
#include "tools/commands/report.h"
#include "tools/commands/save.h"
#include "tools/options/programs.h"
#include "tools/options/settings.h"
#include "tools/options/variants.h"

namespace kiln::tools {
namespace {

std::string_view reason_for(TargetSource source) {
  switch (source) {
    case TargetSource::Flag: return "from the -arch flag";
    case TargetSource::Env: return "from KILN_ARCH";
    case TargetSource::Device: return "from the device";
    default: return "the default, since no GPU was found";
  }
}

/// With no `--emit`, the file's extension says what it is to hold.
std::string form_to_emit(const std::string& emit, const std::string& path) {
  if (!emit.empty() || path.empty()) return emit;
  if (path.ends_with(".cu") || path.ends_with(".hip") || path.ends_with(".ll")) return "source";
  return path.ends_with(".ptx") ? "ptx" : path.ends_with(".ir") ? "ir" : "binary";
}

std::string emit_ir(const CompileRequest& request, Engine& engine) {
  if (request.backend.target.kind != TargetKind::Cpu || cpu::available()) {
    return ir::to_string(engine.configs(request).front().kernel());
  }
  return ir::to_string(request.kernel_source.first_candidate(request.variant));
}

std::string emit_source(const CompileRequest& request, Engine& engine) {
  std::string source;
  use_first_that_fits(request, engine.configs(request), [&](const Config& config) {
    source = request.backend.print(config.kernel(), request.variant, config.schedule(), engine.options().line_info);
  });
  return source;
}

std::string emit_passes(const CompileRequest& request, Engine& engine) {
  auto [config, explanation] = explain_config(request, engine, false);
  const ir::Kernel written = request.kernel_source.generator->as_written(request.variant, config.menu().candidate);
  explanation.stages.insert(explanation.stages.begin(),
                            {{"check", ir::to_string(written)}, {"simplify", ir::to_string(config.kernel())}});
  std::string text;
  for (const auto& [pass, program] : explanation.stages)
    text += fmt::format("// ---- after {} ----\n{}\n", pass, program);
  return text;
}

void write_result(const CompileOptions& options, std::string bytes) {
  if (options.output.empty() || options.output == "-") return os::write_standard_output(bytes);
  Outputs outputs(paths_of(options.selection.program));
  outputs.add(options.output, std::move(bytes));
  outputs.commit();
}

}  // namespace

void show_target(const std::string& arch, bool json) {
  const auto [target, source, ptx] = resolve_target(arch);
  check_processor_name(target);
  if (json) {
    fmt::print("{{\"kind\": \"{}\", \"arch\": \"{}\", \"source\": \"{}\", \"ptx\": {}}}\n", name_of(target.kind),
               target.name, name_of(source), ptx);
  } else {
    fmt::print("{} ({}{}), {}\n", target.name, name_of(target.kind), ptx ? ", as PTX" : "", reason_for(source));
  }
}

void check(const Selection& given) {
  Selection selection = given;
  if (store::is_bundle(selection.program)) {
    const Bundle bundle(selection.program);
    if (!selection.kernel.empty()) store::find_kernel(bundle, selection.kernel);
    return;
  }
  const Program program = Program::load(selection.program);
  take_specializations(program, selection);
  const std::vector<KernelSource> kernel_sources = kernel_sources_in(program, selection);
  expect_all_used(selection.settings, kernel_sources);
  const auto show = [](const std::string& text) { fmt::print(stderr, "{}{}", text, text.ends_with('\n') ? "" : "\n"); };
  std::set<std::string> errors;  // A function's mistake may come up in several kernels.
  for (const KernelSource& kernel_source : kernel_sources) {
    const Signature& signature = kernel_source.signature;
    const Dimensions dimensions(signature, Settings(signature, settings_for(signature, selection.settings)));
    try {
      for (const Diagnostic& warning :
           kernel_source.program->check(kernel_source.name(), dimensions.constants, /*for_any_size=*/true))
        show(to_string(warning));
    } catch (const Error& error) {
      if (errors.insert(error.what()).second) show(error.what());
      if (std::ssize(errors) == limits::kErrors) fail("stopped after {} kernels with errors", limits::kErrors);
    }
  }
  if (!errors.empty()) throw Failed();
  program.check_names();
}

void compile(const CompileOptions& options, const std::string& emit) {
  const std::string form = form_to_emit(emit, options.output);
  const ResolvedTarget resolved = resolve_target(options.jit.arch);
  if (form == "ptx" && resolved.target.kind != TargetKind::Cuda) {
    fail("PTX is for NVIDIA targets, and the target is {}; give one such as -arch sm_90a", resolved.target.name);
  }
  Selection selection = options.selection;
  const KernelSource kernel_source = load_kernel_source(selection);
  const auto [variant, sizes] = one_variant(kernel_source, selection);
  const CompileRequest request{kernel_source, variant, sizes, {resolved.target, form == "ptx" || resolved.ptx}};
  Engine engine(options.jit);
  kernel_source.warn_of(variant);

  if (form.empty())
    return fmt::print("{} for {}: {}\n", kernel_source.name(), request.backend.name(), engine.build(request)->notes);
  write_result(options, form == "ir"       ? emit_ir(request, engine)
                        : form == "passes" ? emit_passes(request, engine)
                        : form == "source" ? emit_source(request, engine)
                                           : engine.build(request)->image.code);
}

void explain(const CompileOptions& options, const std::string& layout) {
  const ResolvedTarget resolved = resolve_target(options.jit.arch);
  Selection selection = options.selection;
  const KernelSource kernel_source = load_kernel_source(selection);
  const auto [variant, sizes] = one_variant(kernel_source, selection);
  const CompileRequest request{kernel_source, variant, sizes, {resolved.target}};
  Engine engine(options.jit);
  kernel_source.warn_of(variant);
  if (layout.empty()) return write_result(options, explain_in_words(request, engine));
  const Explanation explanation = explain_config(request, engine, false).second;
  write_result(options, draw_layout(tile_at(layout, explanation, kernel_source.program->files())));
}

}  // namespace kiln::tools
