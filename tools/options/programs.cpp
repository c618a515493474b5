#include "tools/options/programs.h"

#include <kiln/bundle.h>

#include <algorithm>

#include "runtime/store/records.h"
#include "runtime/support/fail.h"
#include "tools/options/settings.h"

namespace kiln::tools {

KernelSource load_kernel_source(const std::string& program, std::string_view kernel) {
  return store::is_bundle(program) ? kernel_source_in(Bundle(program), kernel)
                                   : KernelSource(Program::load(program), kernel);
}

std::vector<KernelSource> kernel_sources_in(const Program& program, std::string_view kernel) {
  if (!kernel.empty()) return {KernelSource(program, kernel)};
  std::vector<KernelSource> kernel_sources;
  for (const std::string& name : program.kernel_names()) kernel_sources.emplace_back(program, name);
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
