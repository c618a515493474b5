#include "tools/commands/plan.h"

#include <algorithm>
#include <set>

#include "jit/parallel.h"
#include "runtime/device/resolve_target.h"
#include "runtime/store/describe.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "tools/commands/progress.h"
#include "tools/options/manifest.h"
#include "tools/options/programs.h"
#include "tools/options/variants.h"

namespace kiln::tools {
namespace {

std::vector<TargetRequest> targets_in(const char* variable) {
  try {
    const std::optional<std::string> value = os::environment(variable);
    return value ? expand_targets(*value) : std::vector<TargetRequest>();
  } catch (const Error& error) {
    fail("{}: {}", variable, error.what());
  }
}

std::vector<Backend> backends_for(const std::vector<TargetRequest>& targets) {
  std::vector<Backend> backends;
  for (const TargetRequest& request : targets) {
    if (request.binary) backends.push_back({.target = request.target, .is_portable = true});
    if (request.ptx) backends.push_back({.target = request.target, .ptx = true, .is_portable = true});
  }
  return backends;
}

class Planner {
 public:
  Planner(Plan& plan, const std::vector<TargetRequest>& targets) : plan_(plan), backends_(backends_for(targets)) {}

  /// A setting goes to those of the programs' kernels that have its name.
  void add(const std::vector<std::string>& programs, const Selection& selection) {
    std::vector<KernelSource> kernel_sources;
    for (const std::string& program : programs) {
      if (store::is_bundle(program))
        fail("{} is a bundle already; give the .kiln files that it was made from", program);
      const std::vector<KernelSource> found = kernel_sources_in(Program::load(program), selection.kernel);
      if (found.empty()) fail("{} holds no kernel", program);
      kernel_sources.insert(kernel_sources.end(), found.begin(), found.end());
    }
    expect_all_used(selection.settings, kernel_sources);
    for (const KernelSource& kernel_source : kernel_sources) {
      Selection own = selection;
      own.settings = settings_for(kernel_source.signature, selection.settings);
      for (const WantedVariant& wanted : all_variants(kernel_source, own)) add(intern(kernel_source), wanted);
    }
  }

 private:
  const KernelSource& intern(const KernelSource& kernel_source) {
    const auto found = std::ranges::find(plan_.kernel_sources, kernel_source.digest, &KernelSource::digest);
    return found != plan_.kernel_sources.end() ? *found : plan_.kernel_sources.emplace_back(kernel_source);
  }

  void add(const KernelSource& kernel_source, const WantedVariant& wanted) {
    const std::string key = kernel_source.digest + store::key_bytes(wanted.variant) + store::key_bytes(wanted.sizes);
    if (!seen_.insert(key).second) return;
    for (const Backend& backend : backends_)
      plan_.requests.push_back({kernel_source, wanted.variant, wanted.sizes, backend});
  }

  Plan& plan_;
  const std::vector<Backend> backends_;
  std::set<std::string> seen_;
};

}  // namespace

std::vector<TargetRequest> wanted_targets(const std::string& flag) {
  std::vector<TargetRequest> targets = flag.empty() ? targets_in("KILN_ARCH") : expand_targets(flag);
  if (!targets.empty()) return targets;
  for (const auto& [first, second] :
       {std::pair{"TORCH_CUDA_ARCH_LIST", "CUDAARCHS"}, {"PYTORCH_ROCM_ARCH", "GPU_TARGETS"}}) {
    const std::vector<TargetRequest> listed = targets_in(os::environment(first) ? first : second);
    targets.insert(targets.end(), listed.begin(), listed.end());
  }
  if (!targets.empty()) return targets;
  if (resolve_target("").source == TargetSource::Device) return expand_targets("native");
  fail(
      "there is no GPU here to take the target from; name the targets with -arch or KILN_ARCH, as in "
      "-arch sm_80,sm_90a,gfx942,cpu");
}

Plan::Plan(const AheadOfTimeOptions& options, const std::vector<TargetRequest>& targets) {
  Planner planner(*this, targets);
  std::vector<std::string> programs;
  Selection given = options.selection;
  for (const std::string& word : options.programs) {
    const bool is_setting = word.find('=') != std::string::npos && !word.ends_with(".kiln") && !os::status(word);
    (is_setting ? given.settings : programs).push_back(word);
  }
  if (programs.empty() && options.manifests.empty()) fail("there are settings, but no program");
  if (programs.empty() && !given.kernel.empty()) fail("--kernel needs a program; in a manifest it goes on the line");
  planner.add(programs, given);
  for (const std::string& manifest : options.manifests) {
    for (auto& [place, selection] : read_manifest(manifest)) {
      for (const auto flag : {&Selection::tf32, &Selection::debug, &Selection::huge, &Selection::may_alias})
        selection.*flag = selection.*flag || given.*flag;
      try {
        planner.add({selection.program}, selection);
      } catch (const Error& error) {
        fail("{}: error: {}", place, error.what());
      }
    }
  }
}

void Plan::add_tuned_jobs(Engine& engine) {
  std::set<std::string> seen;
  for (const CompileRequest& request : std::vector(requests)) {
    const Signature& signature = request.kernel_source.signature;
    const std::string essentials = store::describe_essentials(signature, request.variant);
    if (!seen.insert(store::key_bytes({request.kernel_source.digest, request.backend.name(), essentials})).second)
      continue;
    for (const CompileRequest& tuned : engine.tuned_requests(request)) {
      if (store::describe_essentials(signature, tuned.variant) == essentials) requests.push_back(tuned);
    }
  }
}

std::vector<Engine::Built> build_all(Engine& engine, const std::vector<CompileRequest>& requests, int threads) {
  std::vector<Engine::Built> images(requests.size());
  std::atomic<std::size_t> done = 0;
  ProgressBar bar("compiling");
  bar.show(0, requests.size());
  in_parallel(requests.size(), threads, [&](std::size_t i) {
    const CompileRequest& request = requests[i];
    try {
      images[i] = engine.build(request);
    } catch (const Error& error) {
      fail("{}\nwhile compiling {} for {} with {}", error.what(), request.kernel_source.name(), request.backend.name(),
           store::describe(request.kernel_source.signature, request.variant, request.sizes));
    }
    bar.show(++done, requests.size());
  });
  return images;
}

}  // namespace kiln::tools
