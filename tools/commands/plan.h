#pragma once

// Compiling ahead of time, for `kiln bundle` and `kiln cache warm`.

#include <deque>
#include <vector>

#include "jit/engine.h"
#include "tools/commands/commands.h"

namespace kiln::tools {

/// The targets of `-arch`, else of the variables that name architectures, else of the live GPU. Never the CPU unasked.
std::vector<TargetRequest> wanted_targets(const std::string& flag);

/// Every variant of the programs and the manifests for every target, in an order that depends on nothing else.
struct Plan {
  Plan(const AheadOfTimeOptions& options, const std::vector<TargetRequest>& targets);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Adds a request for each search in the cache that was made for one of these kernels, compile-time values and
  /// targets.
  void add_tuned_jobs(Engine& engine);

  std::deque<KernelSource> kernel_sources;
  std::vector<CompileRequest> requests;
};

/// The image of each job. They are built on `threads` threads, or on all processors for 0, with a bar on a terminal.
std::vector<Engine::Built> build_all(Engine& engine, const std::vector<CompileRequest>& requests, int threads);

}  // namespace kiln::tools
