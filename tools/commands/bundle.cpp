// The commands for bundles: bundle and inspect.

#include <algorithm>
#include <iterator>
#include <set>

#include "runtime/store/describe.h"
#include "runtime/store/digest.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "tools/commands/plan.h"
#include "tools/commands/save.h"
#include "tools/options/settings.h"
#include "tools/options/text.h"

namespace kiln::tools {
namespace {

/// Unless some is asked for already, adds PTX for two of the targets whose PTX runs on every later card: the oldest,
/// for the cards between the targets, and the newest, for those after them.
void add_ptx_for_other_cards(std::vector<TargetRequest>& targets) {
  std::vector<TargetRequest*> plain;
  for (TargetRequest& request : targets) {
    if (request.target.kind != TargetKind::Cuda || request.target.forward_compatibility != ForwardCompatibility::Later)
      continue;
    if (request.ptx) return;
    plain.push_back(&request);
  }
  if (plain.empty()) return;
  const auto [oldest, newest] =
      std::ranges::minmax(plain, {}, [](const auto* request) { return request->target.version; });
  oldest->ptx = newest->ptx = true;
}

/// If the request fixes candidates, as `-D BM=64` does, the variant of a caller who leaves them to the compiler.
std::optional<Variant> with_candidates_open(const CompileRequest& request) {
  const KernelSource& kernel_source = request.kernel_source;
  Variant open = request.variant;
  for (std::uint32_t i = 0; i < open.constants.size(); ++i) {
    const bool is_implied = std::ranges::any_of(kernel_source.signature.parameters,
                                                [&](const Parameter& parameter) { return implies(parameter, i); });
    if (kernel_source.signature.constants[i].compiler_decides && !is_implied) open.constants[i].reset();
  }
  if (open == request.variant) return std::nullopt;
  try {
    const std::vector<Candidate> allowed = kernel_source.generator->candidates(open);
    const auto is_allowed = [&](const Candidate& candidate) { return std::ranges::count(allowed, candidate) > 0; };
    if (std::ranges::all_of(kernel_source.generator->candidates(request.variant), is_allowed)) return open;
  } catch (const Error&) {
    // None of the kernel's own candidates is valid here.
  }
  return std::nullopt;
}

store::BundledKernel pack(const KernelSource& kernel_source, const Plan& plan,
                          const std::vector<Engine::Built>& images) {
  store::BundledKernel kernel{.signature = kernel_source.signature};
  for (const auto& [name, text] : kernel_source.program->portable_files()) kernel.sources.push_back({name, text});
  kernel.program = kernel.sources.front().name;
  std::map<std::string, std::uint32_t> positions;
  for (std::size_t i = 0; i < plan.requests.size(); ++i) {
    const CompileRequest& request = plan.requests[i];
    if (&request.kernel_source != &kernel_source) continue;
    const auto [place, is_new] = positions.emplace(store::digest(store::key_bytes(images[i]->image)), positions.size());
    if (is_new) kernel.images.push_back(images[i]->image);
    kernel.uses.push_back({request.variant, request.sizes, images[i]->notes, place->second});
    if (const auto open = with_candidates_open(request))
      kernel.uses.push_back({*open, request.sizes, images[i]->notes, place->second});
  }
  return kernel;
}

void expect_distinct_names(const Plan& plan) {
  std::map<std::string, std::string> programs;
  for (const KernelSource& kernel_source : plan.kernel_sources) {
    const std::string& program = kernel_source.program->files().front().name;
    const auto [first, is_new] = programs.emplace(kernel_source.name(), program);
    if (!is_new)
      fail("{} and {} both have a kernel named {}; rename one", first->second, program, kernel_source.name());
  }
}

std::vector<std::string> inputs_of(const BundleOptions& options, const Plan& plan) {
  std::vector<std::string> inputs = options.manifests;
  for (const KernelSource& kernel_source : plan.kernel_sources)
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

std::string declaration_of(const Signature& signature) {
  std::vector<std::string> parameters;
  for (const Parameter& parameter : signature.parameters) {
    std::vector<std::string> extents;
    for (const Extent& extent : parameter.extents) extents.push_back(extent.text);
    const std::string_view access = parameter.access == Access::In    ? ""
                                    : parameter.access == Access::Out ? "out "
                                                                      : "inout ";
    const std::string_view type =
        parameter.type_constant ? signature.constants[*parameter.type_constant].name : name_of(parameter.type);
    parameters.push_back(fmt::format("{}{}: {}{}{}", access, parameter.name, type,
                                     parameter.is_tensor ? "[" + store::join(extents, ", ") + "]" : "",
                                     parameter.optional ? "?" : ""));
  }
  return fmt::format("{}({})", signature.name, store::join(parameters, ", "));
}

}  // namespace

void bundle(const BundleOptions& options) {
  std::vector<TargetRequest> targets = wanted_targets(options.jit.arch);
  if (!options.no_ptx) add_ptx_for_other_cards(targets);
  Plan plan(options, targets);
  expect_distinct_names(plan);
  Engine engine(options.jit);
  plan.add_tuned_jobs(engine);
  const std::vector<Engine::Built> images = build_all(engine, plan.requests, options.jobs);

  store::BundleContents contents{.maker = "Kiln " KILN_VERSION};
  std::size_t count = 0;
  for (const KernelSource& kernel_source : plan.kernel_sources) {
    store::BundledKernel& kernel = contents.kernels.emplace_back(pack(kernel_source, plan, images));
    if (options.no_source) kernel.sources.clear();
    count += kernel.images.size();
  }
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
    fmt::print("\n{}, from {}{}\n", declaration_of(kernel.signature), kernel.program,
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
