#pragma once

// Picks a candidate and a schedule.

#include <functional>
#include <memory>

#include "jit/backend.h"
#include "jit/kernel_source.h"
#include "jit/schedule_override.h"

namespace kiln {

/// What code is wanted for.
struct Job {
  const Definition& definition;
  Variant variant;
  SizeClass sizes;
  Backend backend;
};

struct Choice {
  std::shared_ptr<const ir::Kernel> kernel;
  Candidate candidate;
  Schedule schedule;
  double cost = 0;
  std::string text;  ///< `BM=128 BN=64 warps=4 ...`; different for different choices of one job
};

/// Every candidate under every schedule that the back end proposes, cheapest first. Ties go to the earlier candidate.
std::vector<Choice> rank_choices(const Job& job, const ScheduleOverride& forced);

/// Those of the job's aliases with which `kernel`, one of its candidates, is proved to be right.
std::vector<Alias> safe_aliases(const Job& job, const ir::Kernel& kernel);
/// Whether that is all of them, for every candidate.
bool is_safe_in_place(const Job& job);

/// Calls `use` on each of `choices` until one does not throw `DoesNotFit`. Throws `Error` if all do.
void use_first_that_fits(const Job& job, const std::vector<Choice>& choices,
                         const std::function<void(const Choice&)>& use);

}  // namespace kiln
