#include "tools/commands/loaded_kernel.h"

#include <algorithm>

#include "compiler/analysis/coverage.h"
#include "jit/sources.h"
#include "runtime/device/resolve_target.h"
#include "runtime/launch/aliasing.h"
#include "runtime/launch/binding.h"
#include "runtime/support/fail.h"
#include "runtime/support/float_mode.h"
#include "tools/commands/report.h"
#include "tools/options/variants.h"

namespace kiln::tools {
namespace {

/// The command line's form of a call that has no arrays.
Selection selection_of(std::span<const Argument> arguments, const LaunchOptions& options) {
  Selection selection{.tf32 = options.tf32, .debug = options.debug, .batch_invariant = options.batch_invariant};
  for (const Argument& argument : arguments) {
    if (argument.name.empty()) fail("with no arrays, `explain` takes only compile-time parameters and sizes, by name");
    const auto add = [&]<typename T>(const T& value) {
      if constexpr (std::same_as<T, DType>) {
        selection.settings.push_back(fmt::format("{}={}", argument.name, name_of(value)));
      } else if constexpr (std::floating_point<T>) {
        selection.settings.push_back(fmt::format("{}={:.17e}", argument.name, value));
      } else if constexpr (std::integral<T>) {
        selection.settings.push_back(fmt::format("{}={}", argument.name, value));
      }
    };
    std::visit(add, argument.value);
  }
  return selection;
}

std::string explain_with(const JitParts& parts, std::span<const Argument> arguments, const LaunchOptions& options) {
  const std::string& arch = parts.engine.options().arch;
  const auto is_array = [](const Argument& argument) { return std::holds_alternative<View>(argument.value); };
  if (std::ranges::none_of(arguments, is_array)) {
    const auto [variant, sizes] = one_variant(parts.kernel_source, selection_of(arguments, options));
    return explain_in_words({parts.kernel_source, variant, sizes, {resolve_target(arch).target}}, parts.engine);
  }
  Binding call = bind_arguments(parts.kernel_source.signature, arguments, options);
  separate_aliases(parts.kernel_source.signature, call.variant,
                   [&](const Variant& aliased) { return is_safe_in_place({parts.kernel_source, aliased}); });
  // Arrays on the host stand in for those of a GPU that the `Jit` names.
  if (call.device.kind == DeviceKind::Cpu && (!arch.empty() || parts.engine.options().mode == Mode::Simulate)) {
    if (const Target target = resolve_target(arch).target; target.kind != TargetKind::Cpu)
      return explain_in_words({parts.kernel_source, call.variant, call.sizes, {target}}, parts.engine);
  }
  set_processors(call.sizes, call.call, processors_of(open_device(call.device).info(), options));
  return explain_in_words({parts.kernel_source, call.variant, call.sizes, backend_for(arch, call.device)},
                          parts.engine);
}

/// Nothing for a bundle that leaves out its text.
std::optional<KernelSource> source_of(const LoadedKernel& loaded) {
  if (!loaded.bundle) return parts_of(*loaded.kernel.source()).kernel_source;
  try {
    return kernel_source_in(*loaded.bundle, loaded.kernel.name());
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Survey survey(const LoadedKernel& loaded, std::span<const Argument> arguments, const LaunchOptions& options) {
  const DefaultFloatMode float_mode;
  Survey found;
  const std::optional<KernelSource> source = source_of(loaded);
  if (!source) return found;
  const CheckedCall checked(source->signature, arguments, Demand::InputShapes);
  const ir::Kernel kernel = source->first_candidate(variant_of(checked, options));
  for (const int index : filled_parameters(kernel)) found.filled.push_back(source->signature.parameters[index].name);
  found.has_dot = std::ranges::any_of(kernel.body.ops, [](const ir::Op& op) { return ir::holds<ir::Dot>(op); });
  return found;
}

std::string explain_call(const LoadedKernel& loaded, std::span<const Argument> arguments,
                         const LaunchOptions& options) {
  const DefaultFloatMode float_mode;
  if (!loaded.bundle) return explain_with(parts_of(*loaded.kernel.source()), arguments, options);
  Engine engine(loaded.options.value_or(JitOptions{}));
  return explain_with({engine, kernel_source_in(*loaded.bundle, loaded.kernel.name())}, arguments, options);
}

LoadedKernel specialize(const LoadedKernel& loaded, std::string_view parameter, std::string_view text) {
  const DefaultFloatMode float_mode;
  if (loaded.bundle) fail("{} came from a bundle; load its text to specialize it", loaded.kernel.name());
  return {Kernel(kiln::specialize(*loaded.kernel.source(), parameter, text)), loaded.options};
}

LoadedKernel gradient(const LoadedKernel& loaded) {
  const DefaultFloatMode float_mode;
  if (!loaded.bundle) return {Kernel(gradient_of(*loaded.kernel.source())), loaded.options};
  const std::string name = backward_name(loaded.kernel.name());
  if (std::ranges::count(loaded.bundle->kernel_names(), name) != 0)
    return {loaded.options ? Jit(*loaded.options).load(*loaded.bundle, name) : loaded.bundle->kernel(name),
            loaded.options, loaded.bundle};
  if (!loaded.options) fail("{} has no kernel {}; make it with --gradient", loaded.bundle->name(), name);
  const KernelSource forward = kernel_source_in(*loaded.bundle, loaded.kernel.name());
  return {Kernel(jit_source(std::make_shared<Engine>(*loaded.options), forward.gradient())), loaded.options};
}

std::optional<std::string> library_program_of(const LoadedKernel& loaded) {
  const KernelSource& kernel_source = parts_of(*loaded.kernel.source()).kernel_source;
  if (!is_library_kernel(kernel_source)) return std::nullopt;
  return library_name_of(kernel_source.files().front());
}

std::vector<SourceFile> files_of(const LoadedKernel& loaded) {
  const std::optional<Program>& program = parts_of(*loaded.kernel.source()).kernel_source.program;
  if (!program) fail("{} has no text", loaded.kernel.name());
  return program->portable_files();
}

LoadedKernel kernel_from_files(const JitOptions& options, const std::vector<SourceFile>& files, std::string_view name) {
  const DefaultFloatMode float_mode;
  return {Kernel(jit_source(std::make_shared<Engine>(options), {Program::from_files(files), name})), options};
}

}  // namespace kiln::tools
