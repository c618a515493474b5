#include "tools/options/programs.h"

#include <kiln/bundle.h>

#include <algorithm>

#include "runtime/store/records.h"
#include "runtime/support/fail.h"
#include "tools/options/settings.h"

namespace kiln::tools {

Definition load_definition(const std::string& program, std::string_view kernel) {
  return store::is_bundle(program) ? definition_in(Bundle(program), kernel)
                                   : Definition(Program::load(program), kernel);
}

std::vector<Definition> definitions_in(const Program& program, std::string_view kernel) {
  if (!kernel.empty()) return {Definition(program, kernel)};
  std::vector<Definition> definitions;
  for (const std::string& name : program.kernel_names()) definitions.emplace_back(program, name);
  return definitions;
}

std::vector<std::string> settings_for(const Signature& signature, const std::vector<std::string>& settings) {
  std::vector<std::string> own = settings;
  std::erase_if(own, [&](const std::string& setting) { return !has_name(signature, name_in(setting)); });
  return own;
}

void expect_all_used(const std::vector<std::string>& settings, std::span<const Definition> definitions) {
  if (definitions.size() == 1) static_cast<void>(Settings(definitions.front().signature, settings));
  for (const std::string& setting : settings) {
    const auto has_it = [&](const Definition& definition) { return has_name(definition.signature, name_in(setting)); };
    if (std::ranges::none_of(definitions, has_it)) fail("no kernel has a parameter or size `{}`", name_in(setting));
  }
}

}  // namespace kiln::tools
