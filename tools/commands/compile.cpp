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
std::string form_to_emit(const Options& options) {
  const std::string& path = options.output;
  if (!options.emit.empty() || path.empty()) return options.emit;
  if (path.ends_with(".cu") || path.ends_with(".hip") || path.ends_with(".ll")) return "source";
  return path.ends_with(".ptx") ? "ptx" : path.ends_with(".ir") ? "ir" : "binary";
}

std::string emit_ir(const Job& job, Engine& engine) {
  if (job.backend.target.kind != TargetKind::Cpu || cpu::available()) {
    return ir::to_string(*engine.choices(job).front().kernel);
  }
  return ir::to_string(job.definition.first_candidate(job.variant));
}

std::string emit_source(const Job& job, Engine& engine) {
  std::string source;
  use_first_that_fits(job, engine.choices(job), [&](const Choice& choice) {
    source = job.backend.print(*choice.kernel, job.variant, choice.schedule, engine.options().line_info);
  });
  return source;
}

std::pair<Choice, Explanation> explain_choice(const Job& job, Engine& engine, bool compiles) {
  std::pair<Choice, Explanation> result;
  use_first_that_fits(job, engine.choices(job), [&](const Choice& choice) {
    result = {choice, job.backend.explain(*choice.kernel, job.variant, choice.schedule, compiles)};
  });
  return result;
}

std::string emit_passes(const Job& job, Engine& engine) {
  auto [choice, explanation] = explain_choice(job, engine, false);
  const ir::Kernel written = job.definition.program.as_written(job.definition.name(), job.variant, choice.candidate);
  explanation.stages.insert(explanation.stages.begin(),
                            {{"check", ir::to_string(written)}, {"simplify", ir::to_string(*choice.kernel)}});
  std::string text;
  for (const auto& [pass, program] : explanation.stages)
    text += fmt::format("// ---- after {} ----\n{}\n", pass, program);
  return text;
}

void write_result(const Options& options, std::string bytes) {
  if (options.output.empty() || options.output == "-") return os::write_standard_output(bytes);
  Outputs outputs(paths_of(options.selection.program));
  outputs.add(options.output, std::move(bytes));
  outputs.commit();
}

}  // namespace

void show_target(const Options& options) {
  const auto [target, source, ptx] = resolve_target(options.jit.arch);
  check_processor_name(target);
  if (options.json) {
    fmt::print("{{\"kind\": \"{}\", \"arch\": \"{}\", \"source\": \"{}\", \"ptx\": {}}}\n", name_of(target.kind),
               target.name, name_of(source), ptx);
  } else {
    fmt::print("{} ({}{}), {}\n", target.name, name_of(target.kind), ptx ? ", as PTX" : "", reason_for(source));
  }
}

void check(const Options& options) {
  const Selection& selection = options.selection;
  if (store::is_bundle(selection.program)) {
    const Bundle bundle(selection.program);
    if (!selection.kernel.empty()) store::find_kernel(bundle, selection.kernel);
    return;
  }
  const Program program = Program::load(selection.program);
  const std::vector<Definition> definitions = definitions_in(program, selection.kernel);
  expect_all_used(selection.settings, definitions);
  const auto show = [](const std::string& text) { fmt::print(stderr, "{}{}", text, text.ends_with('\n') ? "" : "\n"); };
  std::set<std::string> errors;  // A function's mistake may come up in several kernels.
  for (const Definition& definition : definitions) {
    const Signature& signature = definition.signature;
    const Dimensions given(signature, Settings(signature, settings_for(signature, selection.settings)));
    try {
      std::ranges::for_each(program.check(definition.name(), given.constants, /*for_any_size=*/true), show);
    } catch (const Error& error) {
      if (errors.insert(error.what()).second) show(error.what());
      if (std::ssize(errors) == limits::kErrors) fail("stopped after {} kernels with errors", limits::kErrors);
    }
  }
  if (!errors.empty()) throw Failed();
}

void compile(const Options& options) {
  const std::string form = form_to_emit(options);
  const ResolvedTarget resolved = resolve_target(options.jit.arch);
  if (form == "ptx" && resolved.target.kind != TargetKind::Cuda) {
    fail("PTX is for NVIDIA targets, and the target is {}; give one such as -arch sm_90a", resolved.target.name);
  }
  const Definition definition = load_definition(options.selection.program, options.selection.kernel);
  const auto [variant, sizes] = one_variant(definition, options.selection);
  const Job job{definition, variant, sizes, {resolved.target, form == "ptx" || resolved.ptx}};
  Engine engine(options.jit);
  definition.warn_of(variant);

  if (form.empty())
    return fmt::print("{} for {}: {}\n", definition.name(), job.backend.name(), engine.build(job)->notes);
  write_result(options, form == "ir"       ? emit_ir(job, engine)
                        : form == "passes" ? emit_passes(job, engine)
                        : form == "source" ? emit_source(job, engine)
                                           : engine.build(job)->image.code);
}

void explain(const Options& options) {
  const ResolvedTarget resolved = resolve_target(options.jit.arch);
  const Definition definition = load_definition(options.selection.program, options.selection.kernel);
  const auto [variant, sizes] = one_variant(definition, options.selection);
  const Job job{definition, variant, sizes, {resolved.target}};
  Engine engine(options.jit);
  definition.warn_of(variant);
  const auto [choice, explanation] = explain_choice(job, engine, options.layout.empty());
  const std::vector<SourceFile>& files = definition.program.files();
  if (!options.layout.empty()) return write_result(options, draw_layout(tile_at(options.layout, explanation, files)));
  write_result(options, fmt::format("{} for {}: {}\n{}", definition.name(), job.backend.name(), choice.text,
                                    report_by_line(explanation, files)));
}

}  // namespace kiln::tools
