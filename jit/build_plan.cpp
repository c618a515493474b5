#include "jit/build_plan.h"

#include <algorithm>

#include "jit/parallel.h"
#include "runtime/device/resolve_target.h"
#include "runtime/store/describe.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/os.h"

namespace kiln {
namespace {

std::vector<TargetRequest> targets_in(const char* variable) {
  try {
    const std::optional<std::string> value = os::environment(variable);
    return value ? expand_targets(*value) : std::vector<TargetRequest>();
  } catch (const Error& error) {
    fail("{}: {}", variable, error.what());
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

Variant for_any_alignment(Variant variant) {
  for (TensorFacts& facts : variant.tensors) facts.alignment = Alignment::Element;
  return variant;
}

Variant for_any_strides(Variant variant) {
  for (TensorFacts& facts : variant.tensors) facts = {.present = facts.present};
  variant.compact = false;
  variant.may_alias = true;
  return variant;
}

BuildPlan::BuildPlan(const std::vector<TargetRequest>& targets) {
  for (const TargetRequest& request : targets) {
    if (request.binary) backends_.push_back({.target = request.target, .is_portable = true});
    if (request.ptx) backends_.push_back({.target = request.target, .ptx = true, .is_portable = true});
  }
}

void BuildPlan::add(const KernelSource& kernel_source, const Variant& variant, const SizeClass& sizes) {
  if (!seen_.insert(kernel_source.digest + store::key_bytes(variant) + store::key_bytes(sizes)).second) return;
  const auto found = std::ranges::find(kernel_sources_, kernel_source.digest, &KernelSource::digest);
  const KernelSource& own = found != kernel_sources_.end() ? *found : kernel_sources_.emplace_back(kernel_source);
  for (const Backend& backend : backends_) requests_.push_back({own, variant, sizes, backend});
}

void BuildPlan::add_tuned(Engine& engine) {
  std::set<std::string> seen;
  for (const CompileRequest& request : std::vector(requests_)) {
    const Signature& signature = request.kernel_source.signature;
    const std::string essentials = store::describe_essentials(signature, request.variant);
    if (!seen.insert(store::key_bytes({request.kernel_source.digest, request.backend.name(), essentials})).second)
      continue;
    for (const CompileRequest& tuned : engine.tuned_requests(request)) {
      if (store::describe_essentials(signature, tuned.variant) == essentials) requests_.push_back(tuned);
    }
  }
}

std::vector<Engine::Built> BuildPlan::build(Engine& engine, int threads, const Progress& progress) const {
  std::vector<Engine::Built> images(requests_.size());
  std::atomic<std::size_t> done = 0;
  if (progress) progress(0, requests_.size());
  in_parallel(requests_.size(), threads, [&](std::size_t i) {
    const CompileRequest& request = requests_[i];
    try {
      images[i] = engine.build(request);
    } catch (const Error& error) {
      fail("{}\nwhile compiling {} for {} with {}", error.what(), request.kernel_source.name(), request.backend.name(),
           store::describe(request.kernel_source.signature, request.variant, request.sizes));
    }
    if (progress) progress(++done, requests_.size());
  });
  return images;
}

}  // namespace kiln
