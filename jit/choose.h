#pragma once

// Picks a candidate and a schedule.

#include <functional>
#include <memory>

#include "jit/backend.h"
#include "jit/kernel_source.h"
#include "jit/schedule_override.h"

namespace kiln {

/// What code is wanted for.
struct CompileRequest {
  const KernelSource& kernel_source;
  Variant variant;
  SizeClass sizes;
  Backend backend;
};

struct Config {
  std::shared_ptr<const ir::Kernel> kernel;
  Candidate candidate;
  Schedule schedule;
  double cost = 0;
  std::string text;  ///< `BM=128 BN=64 warps=4 ...`; different for different choices of one request
};

/// Every candidate under every schedule that the back end proposes, cheapest first. Ties go to the earlier candidate.
std::vector<Config> rank_configs(const CompileRequest& request, const ScheduleOverride& forced);

/// Those of the request's aliases with which `kernel`, one of its candidates, is proved to be right.
std::vector<Alias> safe_aliases(const CompileRequest& request, const ir::Kernel& kernel);
/// Whether that is all of them, for every candidate.
bool is_safe_in_place(const CompileRequest& request);

/// Calls `use` on each of `configs` until one does not throw `DoesNotFit`. Throws `Error` if all do.
void use_first_that_fits(const CompileRequest& request, const std::vector<Config>& configs,
                         const std::function<void(const Config&)>& use);

}  // namespace kiln
