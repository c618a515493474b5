#pragma once

// Compiling ahead of time, for bundles and for `kiln cache warm`.

#include <deque>
#include <functional>
#include <set>
#include <vector>

#include "jit/engine.h"

namespace kiln {

/// The targets of `flag`, else of the variables that name architectures, else of the live GPU. Never the CPU unasked.
std::vector<TargetRequest> wanted_targets(const std::string& flag);

/// `variant`, less what it assumes of alignment.
Variant for_any_alignment(Variant variant);
/// `variant`, less all that it assumes of strides, sizes and aliases.
Variant for_any_strides(Variant variant);

/// Variants of kernels, each for every target, in the order that they were added.
class BuildPlan {
 public:
  using Progress = std::function<void(std::size_t done, std::size_t total)>;

  explicit BuildPlan(const std::vector<TargetRequest>& targets);
  BuildPlan(const BuildPlan&) = delete;
  BuildPlan& operator=(const BuildPlan&) = delete;

  /// Does nothing if the plan has it already.
  void add(const KernelSource& kernel_source, const Variant& variant, const SizeClass& sizes);
  /// Adds a request for each search in the cache that was made for one of these kernels, compile-time values and
  /// targets.
  void add_tuned(Engine& engine);

  const std::deque<KernelSource>& kernel_sources() const { return kernel_sources_; }
  const std::vector<CompileRequest>& requests() const { return requests_; }

  /// The image of each request. They are built on `threads` threads, or on all processors for 0.
  std::vector<Engine::Built> build(Engine& engine, int threads, const Progress& progress = {}) const;

 private:
  std::vector<Backend> backends_;
  std::deque<KernelSource> kernel_sources_;
  std::vector<CompileRequest> requests_;
  std::set<std::string> seen_;
};

}  // namespace kiln
