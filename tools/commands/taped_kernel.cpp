#include "tools/commands/taped_kernel.h"

#include <algorithm>
#include <map>

#include "jit/engine.h"
#include "jit/sources.h"
#include "runtime/abi/evaluate_formula.h"
#include "runtime/device/resolve_target.h"
#include "runtime/launch/binding.h"
#include "runtime/support/float_mode.h"

namespace kiln::tools {

std::optional<LoadedKernel> with_tape(const LoadedKernel& loaded) {
  if (loaded.bundle) return std::nullopt;
  const DefaultFloatMode float_mode;
  const auto [engine, source] = parts_of(*loaded.kernel.source());
  if (engine.options().strict || !engine.options().record.empty() ||
      std::ranges::count(source.program->kernel_names(), backward_name(source.name())) != 0) {
    return std::nullopt;
  }
  return LoadedKernel{Kernel(tape_of(*loaded.kernel.source())), loaded.options};
}

std::pair<gradient::TapeSize, std::int64_t> tape_size(const LoadedKernel& taped, std::span<const Argument> arguments) {
  const DefaultFloatMode float_mode;
  const KernelSource& source = parts_of(*taped.kernel.source()).kernel_source;
  const CheckedCall checked(source.signature, arguments, Demand::InputShapes);
  const Variant variant = variant_of(checked, {});
  const gradient::TapeSize size =
      source.program->tape_size(source.name(), variant, source.generator->candidates(variant).front());
  FormulaValues values(size.formula);
  values.evaluate([&](Input input) {
    return input.kind == Input::Kind::Size ? static_cast<Bits>(checked.call.sizes[input.index])
                                           : checked.call.arguments[input.index].value;
  });
  return {size, values[size.words]};
}

std::vector<std::pair<Candidate, double>> price_candidates(const LoadedKernel& loaded,
                                                           std::span<const Argument> arguments,
                                                           const LaunchOptions& options, std::optional<int> gpu) {
  const DefaultFloatMode float_mode;
  const auto [engine, source] = parts_of(*loaded.kernel.source());
  const std::string& arch = engine.options().arch;
  const Variant variant = variant_of(CheckedCall(source.signature, arguments, Demand::Shapes), options);
  if (engine.options().mode == Mode::Interpret) return {{source.generator->candidates(variant).front(), 0}};
  const bool is_simulated = engine.options().mode == Mode::Simulate;
  const Backend backend = is_simulated ? Backend{resolve_target(arch).target}
                                       : backend_for(arch, gpu ? Device{choose_device(arch).kind, *gpu} : Device{});
  if (!is_simulated && !backend.identity()) return {};

  const CompileRequest request{source, variant, {}, backend};
  std::map<std::size_t, std::vector<Config>> by_candidate;
  for (const Config& config : engine.configs(request)) by_candidate[config.menu().place].push_back(config);
  std::vector<std::pair<Candidate, double>> prices;
  for (const auto& [place, configs] : by_candidate) {
    try {
      use_first_that_fits(request, configs, [&](const Config& config) {
        backend.explain(config.kernel(), variant, config.schedule(), /*compiles=*/false);
        prices.emplace_back(config.menu().candidate, config.cost());
      });
    } catch (const Error&) {
      // Another may fit.
    }
  }
  return prices;
}

}  // namespace kiln::tools
