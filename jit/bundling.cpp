#include "jit/bundling.h"

#include <kiln/version.h>

#include <algorithm>
#include <map>

#include "runtime/store/digest.h"
#include "runtime/support/fail.h"

namespace kiln {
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

store::BundledKernel pack(const KernelSource& kernel_source, const BuildPlan& plan,
                          const std::vector<Engine::Built>& images) {
  store::BundledKernel kernel{.signature = kernel_source.signature};
  for (const auto& [name, text] : kernel_source.program->portable_files()) kernel.sources.push_back({name, text});
  kernel.program = kernel.sources.front().name;
  std::map<std::string, std::uint32_t> positions;
  for (std::size_t i = 0; i < plan.requests().size(); ++i) {
    const CompileRequest& request = plan.requests()[i];
    if (&request.kernel_source != &kernel_source) continue;
    const auto [place, is_new] = positions.emplace(store::digest(store::key_bytes(images[i]->image)), positions.size());
    if (is_new) kernel.images.push_back(images[i]->image);
    kernel.uses.push_back({request.variant, request.sizes, images[i]->notes, place->second});
    if (const auto open = with_candidates_open(request))
      kernel.uses.push_back({*open, request.sizes, images[i]->notes, place->second});
  }
  return kernel;
}

void expect_distinct_names(const BuildPlan& plan) {
  std::map<std::string, std::string> programs;
  for (const KernelSource& kernel_source : plan.kernel_sources()) {
    const std::string& program = kernel_source.program->files().front().name;
    const auto [first, is_new] = programs.emplace(kernel_source.name(), program);
    if (!is_new)
      fail("{} and {} both have a kernel named {}; rename one", first->second, program, kernel_source.name());
  }
}

}  // namespace

std::vector<TargetRequest> bundle_targets(const BundleOptions& options) {
  std::vector<TargetRequest> targets = wanted_targets(options.arch);
  if (!options.no_ptx) add_ptx_for_other_cards(targets);
  return targets;
}

store::BundleContents make_bundle(Engine& engine, BuildPlan& plan, const BundleOptions& options,
                                  const BuildPlan::Progress& progress) {
  expect_distinct_names(plan);
  plan.add_tuned(engine);
  const std::vector<Engine::Built> images = plan.build(engine, options.threads, progress);
  store::BundleContents contents{.maker = "Kiln " KILN_VERSION};
  for (const KernelSource& kernel_source : plan.kernel_sources()) {
    store::BundledKernel& kernel = contents.kernels.emplace_back(pack(kernel_source, plan, images));
    if (options.no_source) kernel.sources.clear();
  }
  return contents;
}

}  // namespace kiln
