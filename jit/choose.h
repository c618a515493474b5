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

/// One candidate of a kernel, with the schedules that each of its `parallel`s may take.
struct Menu {
  ir::Kernel kernel;
  Candidate candidate;
  std::string text;       ///< `BM=128 BN=64`
  std::size_t place = 0;  ///< among the candidates
  std::shared_ptr<const PriceList> prices;
  Proposals proposals;
};

/// A candidate with a schedule for each `parallel`. A GEMM has thousands, so it is light.
class Config {
 public:
  /// With the cheapest schedule of each.
  explicit Config(std::shared_ptr<const Menu> menu);

  const Menu& menu() const { return *menu_; }
  const ir::Kernel& kernel() const { return menu_->kernel; }
  /// The place, among its proposals, of a `parallel`'s schedule.
  std::size_t rank(std::size_t parallel) const { return ranks_[parallel]; }
  double cost() const { return cost_; }
  Schedule schedule() const;
  /// `BM=128 BN=64 warps=4 ...`; different for different configs of one request.
  std::string text() const;

  Config with(std::size_t parallel, std::size_t rank) const;
  /// Those that differ from it in the schedule of just one `parallel`.
  std::vector<Config> neighbours() const;

  bool operator==(const Config&) const = default;

 private:
  void add_up_cost();

  std::shared_ptr<const Menu> menu_;
  std::vector<std::size_t> ranks_;
  double cost_ = 0;
};

/// Each candidate under its cheapest schedules, and the neighbours of those, cheapest first. Ties go to the earlier
/// candidate.
std::vector<Config> rank_configs(const CompileRequest& request, const ScheduleOverride& forced);

/// Those of the request's aliases with which `kernel`, one of its candidates, is proved to be right.
std::vector<Alias> safe_aliases(const CompileRequest& request, const ir::Kernel& kernel);
/// Whether that is all of them, for every candidate.
bool is_safe_in_place(const CompileRequest& request);

/// Calls `use` on each of `configs` until one does not throw `DoesNotFit`. Throws `Error` if all do. Where one
/// `parallel` does not fit, only that one moves on to its next schedule.
void use_first_that_fits(const CompileRequest& request, const std::vector<Config>& configs,
                         const std::function<void(const Config&)>& use);

/// Takes a config, and gives the bytes that each of its `parallel`s spills.
using CountSpills = std::function<std::vector<int>(const Config&)>;
/// Takes a `parallel`'s index and a schedule for it, in one candidate.
using OnRefusal = std::function<void(const Menu&, std::size_t, const ParallelSchedule&)>;

/// The first that fits, unless it spills and one of the next few turns out cheaper: the cost model only estimates
/// registers. `refused` learns which schedules were passed over for it.
Config choose_by_compiling(const CompileRequest& request, const std::vector<Config>& configs,
                           const CountSpills& compile, const OnRefusal& refused = nullptr);

}  // namespace kiln
