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
    std::vector<Definition> definitions;
    for (const std::string& program : programs) {
      if (store::is_bundle(program))
        fail("{} is a bundle already; give the .kiln files that it was made from", program);
      const std::vector<Definition> found = definitions_in(Program::load(program), selection.kernel);
      if (found.empty()) fail("{} holds no kernel", program);
      definitions.insert(definitions.end(), found.begin(), found.end());
    }
    expect_all_used(selection.settings, definitions);
    for (const Definition& definition : definitions) {
      Selection own = selection;
      own.settings = settings_for(definition.signature, selection.settings);
      for (const WantedVariant& wanted : all_variants(definition, own)) add(intern(definition), wanted);
    }
  }

 private:
  const Definition& intern(const Definition& definition) {
    const auto found = std::ranges::find(plan_.definitions, definition.digest, &Definition::digest);
    return found != plan_.definitions.end() ? *found : plan_.definitions.emplace_back(definition);
  }

  void add(const Definition& definition, const WantedVariant& wanted) {
    const std::string key = definition.digest + store::key_bytes(wanted.variant) + store::key_bytes(wanted.sizes);
    if (!seen_.insert(key).second) return;
    for (const Backend& backend : backends_) plan_.jobs.push_back({definition, wanted.variant, wanted.sizes, backend});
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

Plan::Plan(const Options& options, const std::vector<TargetRequest>& targets) {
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
  for (const Job& job : std::vector(jobs)) {
    const Signature& signature = job.definition.signature;
    const std::string essentials = store::describe_essentials(signature, job.variant);
    if (!seen.insert(store::key_bytes({job.definition.digest, job.backend.name(), essentials})).second) continue;
    for (const Job& tuned : engine.tuned_jobs(job)) {
      if (store::describe_essentials(signature, tuned.variant) == essentials) jobs.push_back(tuned);
    }
  }
}

std::vector<Engine::Built> build_all(Engine& engine, const std::vector<Job>& jobs, int threads) {
  std::vector<Engine::Built> images(jobs.size());
  std::atomic<std::size_t> done = 0;
  ProgressBar bar("compiling");
  bar.show(0, jobs.size());
  in_parallel(jobs.size(), threads, [&](std::size_t i) {
    const Job& job = jobs[i];
    try {
      images[i] = engine.build(job);
    } catch (const Error& error) {
      fail("{}\nwhile compiling {} for {} with {}", error.what(), job.definition.name(), job.backend.name(),
           store::describe(job.definition.signature, job.variant, job.sizes));
    }
    bar.show(++done, jobs.size());
  });
  return images;
}

}  // namespace kiln::tools
