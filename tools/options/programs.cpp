#include "tools/options/programs.h"

#include <kiln/bundle.h>

#include <algorithm>

#include "runtime/store/records.h"
#include "runtime/support/fail.h"
#include "tools/options/settings.h"

namespace kiln::tools {

namespace {

std::vector<std::string> selected_kernels(const Program& program, const Selection& selection) {
  if (selection.kernel.empty()) return program.kernel_names();
  return {KernelSource(program, selection.kernel).name()};
}

bool specializes(const Program& program, const std::string& kernel, const std::string& name, std::string_view text) {
  return std::ranges::count(program.function_parameters(kernel), name) != 0 ||
         (text.starts_with('[') &&
          std::ranges::count(program.signature(kernel).constants, name, &ConstantParameter::name) != 0);
}

KernelSource specialized(Program program, const std::string& kernel, const Selection& selection) {
  for (const auto& [name, text] : selection.specializations) {
    if (specializes(program, kernel, name, text)) program = program.specialized(kernel, name, text);
  }
  return {program, kernel};
}

}  // namespace

KernelSource load_kernel_source(Selection& selection) {
  KernelSource plain = store::is_bundle(selection.program)
                           ? kernel_source_in(Bundle(selection.program), selection.kernel)
                           : KernelSource(Program::load(selection.program), selection.kernel);
  take_specializations(*plain.program, selection);
  if (!selection.specializations.empty()) plain = specialized(*plain.program, plain.name(), selection);
  return selection.gradient ? plain.gradient() : std::move(plain);
}

void take_specializations(const Program& program, Selection& selection) {
  if (selection.settings.empty()) return;
  const std::vector<std::string> kernels = selected_kernels(program, selection);
  std::erase_if(selection.settings, [&](const std::string& setting) {
    const std::string name = name_in(setting);
    const std::string text = setting.substr(name.size() + 1);
    const bool is_taken = std::ranges::any_of(
        kernels, [&](const std::string& kernel) { return specializes(program, kernel, name, text); });
    if (is_taken) selection.specializations.emplace_back(name, text);
    return is_taken;
  });
}

std::vector<KernelSource> kernel_sources_in(const Program& program, const Selection& selection) {
  std::vector<KernelSource> kernel_sources;
  const std::vector<std::string> names = selected_kernels(program, selection);
  for (const std::string& name : names) {
    kernel_sources.push_back(specialized(program, name, selection));
    if (!selection.gradient) continue;
    const auto has_it_as_backward = [&](const std::string& other) { return backward_name(other) == name; };
    const bool is_backward = !program.usual_parameters(name).empty() || std::ranges::any_of(names, has_it_as_backward);
    if (!is_backward && std::ranges::count(names, backward_name(name)) == 0)
      kernel_sources.push_back(kernel_sources.back().gradient());
  }
  return kernel_sources;
}

std::vector<std::string> settings_for(const Signature& signature, const std::vector<std::string>& settings) {
  std::vector<std::string> own = settings;
  std::erase_if(own, [&](const std::string& setting) { return !has_name(signature, name_in(setting)); });
  return own;
}

void expect_all_used(const std::vector<std::string>& settings, std::span<const KernelSource> kernel_sources) {
  if (kernel_sources.size() == 1) static_cast<void>(Settings(kernel_sources.front().signature, settings));
  for (const std::string& setting : settings) {
    const auto has_it = [&](const KernelSource& kernel_source) {
      return has_name(kernel_source.signature, name_in(setting));
    };
    if (std::ranges::none_of(kernel_sources, has_it)) fail("no kernel has a parameter or size `{}`", name_in(setting));
  }
}

}  // namespace kiln::tools
