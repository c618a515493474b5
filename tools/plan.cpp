#include "tools/plan.h"

#include <algorithm>
#include <exception>
#include <set>
#include <thread>

#include "runtime/fail.h"
#include "runtime/os/os.h"
#include "runtime/resolve_target.h"
#include "runtime/store/describe.h"
#include "tools/manifest.h"
#include "tools/programs.h"
#include "tools/variants.h"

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
    if (request.binary) backends.push_back({request.target, false});
    if (request.ptx) backends.push_back({request.target, true});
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
      for (const WantedVariant& wanted : all_variants(definition.signature, own)) add(intern(definition), wanted);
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

class ProgressBar {
 public:
  explicit ProgressBar(std::size_t total) : total_(total) { draw(); }
  ~ProgressBar() {
    if (is_shown_) static_cast<void>(std::fputs("\r\x1b[K", stderr));
  }

  void advance() {
    const std::scoped_lock lock(mutex_);
    ++done_;
    draw();
  }

 private:
  void draw() const {
    constexpr std::size_t width = 40;
    const std::string filled(width * done_ / std::max<std::size_t>(total_, 1), '#');
    if (is_shown_) fmt::print(stderr, "\rcompiling [{:<{}}] {}/{}", filled, width, done_, total_);
  }

  const bool is_shown_ = os::standard_error_is_terminal();
  const std::size_t total_;
  std::mutex mutex_;
  std::size_t done_ = 0;
};

[[noreturn]] void rethrow_for(const Job& job, const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    fail("{}\nwhile compiling {} for {} with {}", error.what(), job.definition.name(), job.backend.name(),
         store::describe(job.definition.signature, job.variant, job.sizes));
  }
}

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
  planner.add(options.programs, options.selection);
  for (const std::string& manifest : options.manifests) {
    for (const auto& [place, selection] : read_manifest(manifest)) {
      try {
        planner.add({selection.program}, selection);
      } catch (const Error& error) {
        fail("{}: error: {}", place, error.what());
      }
    }
  }
}

std::vector<Engine::Built> build_all(Engine& engine, const std::vector<Job>& jobs, int threads) {
  std::vector<Engine::Built> images(jobs.size());
  std::vector<std::exception_ptr> failures(jobs.size());
  std::atomic<std::size_t> next = 0;
  ProgressBar progress(jobs.size());
  const auto work = [&] {
    for (std::size_t i = next++; i < jobs.size(); i = next++) {
      try {
        images[i] = engine.build(jobs[i]);
        progress.advance();
      } catch (...) {
        failures[i] = std::current_exception();
        next = jobs.size();
      }
    }
  };
  {
    std::vector<std::jthread> workers(std::min<std::size_t>(threads > 0 ? threads : os::processors(), jobs.size()));
    for (std::jthread& worker : workers) worker = std::jthread(work);
  }
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (failures[i]) rethrow_for(jobs[i], failures[i]);
  }
  return images;
}

}  // namespace kiln::tools
