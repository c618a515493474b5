// The commands for bundles: bundle and inspect.

#include <algorithm>
#include <iterator>

#include "jit/bundling.h"
#include "runtime/store/describe.h"
#include "runtime/support/os/files.h"
#include "tools/commands/plan.h"
#include "tools/commands/save.h"
#include "tools/options/settings.h"
#include "tools/options/text.h"

namespace kiln::tools {
namespace {

std::vector<std::string> inputs_of(const BundleOptions& options, const BuildPlan& plan) {
  std::vector<std::string> inputs = options.manifests;
  for (const KernelSource& kernel_source : plan.kernel_sources())
    std::ranges::copy(paths_of(*kernel_source.program), std::back_inserter(inputs));
  return inputs;
}

std::string make_rule(const std::string& output, const std::vector<std::string>& inputs) {
  const auto escaped = [](const std::string& path) {
    std::string text;
    for (const char c : os::canonical(path))
      text.append(c == ' ' || c == '#' ? "\\" : c == '$' ? "$" : "").push_back(c);
    return text;
  };
  std::string rule = escaped(output) + ":";
  for (const std::string& input : inputs) rule += " " + escaped(input);
  return rule + "\n";
}

}  // namespace

void bundle(const BundleOptions& options) {
  const kiln::BundleOptions wanted{
      .arch = options.jit.arch, .no_ptx = options.no_ptx, .no_source = options.no_source, .threads = options.jobs};
  BuildPlan plan(bundle_targets(wanted));
  add_selected(plan, options);
  Engine engine(options.jit);
  const store::BundleContents contents = make_bundle(engine, plan, wanted, compiling_bar());
  std::size_t count = 0;
  for (const store::BundledKernel& kernel : contents.kernels) count += kernel.images.size();
  const std::string bytes = store::encode(contents);
  const std::vector<std::string> inputs = inputs_of(options, plan);
  Outputs outputs(inputs);
  outputs.add(options.output, bytes);
  if (!options.depfile.empty()) outputs.add(options.depfile, make_rule(options.output, inputs));
  outputs.commit();
  fmt::print(stderr, "{}: {}, {}, {}; {} compiled now\n", options.output, counted(contents.kernels.size(), "kernel"),
             counted(count, "image"), byte_count(bytes.size()), engine.statistics().compiled);
}

void inspect(const std::string& path) {
  const Bundle bundle(path);
  fmt::print("{}: made by {}\n", bundle.name(), bundle.contents()->maker);
  for (const store::BundledKernel& kernel : bundle.contents()->kernels) {
    fmt::print("\n{}, from {}{}\n", bundle.kernel(kernel.signature.name).signature(), kernel.program,
               kernel.sources.empty() ? ", without its text" : "");
    std::string heading;
    for (const store::BundledKernel::Use& use : kernel.uses) {
      const std::string variant = store::describe(kernel.signature, use.variant, use.sizes);
      if (std::exchange(heading, variant) != variant) fmt::print("  {}\n", variant);
      const Image& image = kernel.images[use.image];
      fmt::print("    {:<14} {:>10}  {}\n", store::arch_of(image), byte_count(image.code.size()), use.notes);
    }
  }
}

}  // namespace kiln::tools
