#include "tools/commands/plan.h"

#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "tools/commands/progress.h"
#include "tools/options/manifest.h"
#include "tools/options/programs.h"
#include "tools/options/variants.h"

namespace kiln::tools {
namespace {

/// A setting goes to those of the programs' kernels that have its name.
void add_programs(BuildPlan& plan, const std::vector<std::string>& programs, Selection selection) {
  std::vector<KernelSource> kernel_sources;
  for (const std::string& program : programs) {
    if (store::is_bundle(program)) fail("{} is a bundle already; give the .kiln files that it was made from", program);
    const Program text = Program::load(program);
    take_specializations(text, selection);
    const std::vector<KernelSource> found = kernel_sources_in(text, selection);
    if (found.empty()) fail("{} holds no kernel", program);
    kernel_sources.insert(kernel_sources.end(), found.begin(), found.end());
  }
  expect_all_used(selection.settings, kernel_sources);
  for (const KernelSource& kernel_source : kernel_sources) {
    Selection own = selection;
    own.settings = settings_for(kernel_source.signature, selection.settings);
    for (const WantedVariant& wanted : all_variants(kernel_source, own))
      plan.add(kernel_source, wanted.variant, wanted.sizes);
  }
}

}  // namespace

void add_selected(BuildPlan& plan, const AheadOfTimeOptions& options) {
  std::vector<std::string> programs;
  Selection given = options.selection;
  for (const std::string& word : options.programs) {
    const bool is_setting = word.find('=') != std::string::npos && !word.ends_with(".kiln") && !os::status(word);
    (is_setting ? given.settings : programs).push_back(word);
  }
  if (programs.empty() && options.manifests.empty()) fail("there are settings, but no program");
  if (programs.empty() && !given.kernel.empty()) fail("--kernel needs a program; in a manifest it goes on the line");
  add_programs(plan, programs, given);
  for (const std::string& manifest : options.manifests) {
    for (auto& [place, selection] : read_manifest(manifest)) {
      for (const auto flag :
           {&Selection::tf32, &Selection::debug, &Selection::batch_invariant, &Selection::huge, &Selection::may_alias})
        selection.*flag = selection.*flag || given.*flag;
      try {
        add_programs(plan, {selection.program}, selection);
      } catch (const Error& error) {
        fail("{}: error: {}", place, error.what());
      }
    }
  }
}

BuildPlan::Progress compiling_bar() {
  return [bar = std::make_shared<ProgressBar>("compiling")](std::size_t done, std::size_t total) {
    bar->show(done, total);
  };
}

}  // namespace kiln::tools
