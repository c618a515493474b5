// The search space: the schedules worth trying for each `parallel`, with the cost of each.

#include <algorithm>
#include <map>

#include "compiler/gpu/gpu.h"
#include "compiler/gpu/schedule/cost.h"
#include "compiler/gpu/schedule/occupancy.h"
#include "compiler/gpu/schedule/resources.h"
#include "compiler/passes/split_k.h"
#include "compiler/passes/swap_skinny_operands.h"
#include "compiler/passes/tile_k.h"

namespace kiln::gpu {
namespace {

constexpr int kMaxResident = 8;
constexpr int kToleratedSpills = 32;  // registers
constexpr double kMaxProductSplits = 32;
constexpr double kBlocksToFill = 48;             // for each processor
constexpr double kPartialsOfOneBlock = 1 << 17;  // elements
constexpr double kPartialsOfEachPart = 1 << 13;
constexpr double kFewestTrips = 8;
constexpr int kLeanRegisters = 128;
constexpr int kNearlyLeanRegisters = 152;
constexpr int kLookBackRegisters = 20;
constexpr int kRegistersPerComponent = 8;
constexpr int kGroupRows = 8;
constexpr double kLastResort = 1000;  // a factor on the cost

class Proposer {
 public:
  Proposer(const Analysis& analysis, const ir::Op& parallel, const SplitLoops& loops, const SizeClass& sizes,
           const Target& target, const Machine& machine)
      : analysis_(analysis),
        parallel_(parallel),
        target_(target),
        machine_(machine),
        work_(estimate_workload(analysis, parallel, sizes)),
        processors_(sizes.processors > 0 ? sizes.processors : target.typical_processors),
        knows_sizes_(!sizes.sizes.empty()),
        most_splits_(loops.count() > 0 ? most_splits(loops) : 1) {
    for (int splits = 2; work_.products.empty() && splits <= most_splits_; splits *= 2) {
      parts_[splits] = estimate_workload(analysis, parallel, sizes, {loops.count(), splits});
      parts_[splits].split_reductions = static_cast<int>(loops.reductions.size());
    }
  }

  std::vector<Proposal> run() && {
    if (work_.products.empty()) {
      propose_for_memory();
    } else {
      const bool may_slice = padding_may_overfill(analysis_.kernel, parallel_, target_.shared_bytes);
      for (int warps = 1; warps * target_.wave_width <= kMaxThreads; warps *= 2) propose_for_products(warps, may_slice);
    }
    std::ranges::stable_sort(proposals_, {}, &Proposal::cost);
    return std::move(proposals_);
  }

 private:
  // The products depend only on the warps, and are the dearest part to plan.
  void replan(const ParallelSchedule& schedule) {
    if (plan_.parallel == nullptr || plan_.schedule.warps != schedule.warps)
      plan_ = plan_dots(analysis_, parallel_, schedule, target_);
    plan_.schedule = schedule;
    plan_pipelines(analysis_, target_, plan_);
  }

  // Proposes the plan as it stands, with each count of splits.
  void add() {
    ParallelSchedule& schedule = plan_.schedule;
    for (schedule.splits = most_splits_; schedule.splits >= 1; schedule.splits /= 2) {
      const Workload& work = parts_.contains(schedule.splits) ? parts_.at(schedule.splits) : work_;
      proposals_.push_back(
          {schedule_as_run(analysis_, plan_, target_), estimate_seconds(plan_, work, target_, machine_, processors_)});
    }
    schedule.splits = 1;
  }

  // Split-K pays only while processors are idle and each part still has several trips.
  // With no products, a processor needs many blocks to keep memory busy, and each that reads partial results reads all.
  int most_splits(const SplitLoops& loops) const {
    const double idle = processors_ / work_.iterations();
    double limit = idle > 1 ? std::min({4 * idle, work_.load_rounds / kFewestTrips, kMaxProductSplits}) : 1;
    if (work_.products.empty()) {
      const double readable = loops.count() > 1 ? kPartialsOfEachPart : kPartialsOfOneBlock;
      limit = std::min({kBlocksToFill * idle, work_.most_trips, readable / static_cast<double>(1 + loops.elements),
                        double{kMaxSplits}});
    }
    return std::max(static_cast<int>(std::bit_floor(static_cast<unsigned>(limit))), 1);
  }

  // Enough words for each thread to keep several loads in flight, and few enough to leave room for other blocks.
  int warps_for(int words_per_thread) const {
    int threads = target_.wave_width;
    const auto words_allowed = [&] {
      return threads < 128 ? words_per_thread / 4 : threads < 256 ? words_per_thread : 128;
    };
    while (threads < kMaxThreads && work_.largest_words > std::int64_t{threads} * words_allowed()) threads *= 2;
    return threads / target_.wave_width;
  }

  void propose_without_chain() {
    const int registers = estimate_registers(plan_, work_);
    const bool is_lean = registers <= kLeanRegisters;
    // A strip-mined loop is bound by arithmetic and needs warps to keep it busy, but ptxas takes any registers that it
    // may.
    if (work_.has_strip_mined_loop && is_lean)
      ask_for_occupancy(target_.registers_per_processor / kLeanRegisters / plan_.threads.count());
    add();
    if (work_.has_strip_mined_loop || is_lean || !work_.is_aligned || !thread_engine(target_).is_asynchronous) return;
    // Too few warps fit to hide the wait for memory. If they can hide the wait for L2, that saves a ring's barrier.
    ParallelSchedule schedule = plan_.schedule;
    schedule.stages = registers <= kNearlyLeanRegisters ? 1 : 2;
    replan(schedule);
    if (!plan_.prefetches.empty()) add();
    add_pipelined(schedule.stages);
  }

  // There is no gain in capping registers for more blocks than shared memory lets in.
  void ask_for_occupancy(int blocks) {
    if (target_.kind != TargetKind::Cuda) return;
    const int fitting =
        occupancy_of({.threads = plan_.threads.count(), .shared_bytes = estimate_shared_bytes(plan_, work_, target_)},
                     target_)
            .blocks;
    plan_.schedule.resident = std::clamp(std::min(blocks, fitting), 1, kMaxResident);
  }

  void propose_for_memory() {
    const bool has_chain = has_one_chain(parallel_);
    replan({.warps = warps_for(32), .carry_across = has_chain});
    if (!has_chain) return propose_without_chain();
    // With few chains a loop would leave the card idle, so it is chosen only for sizes that are known.
    if (knows_sizes_) {
      add();
      // With many chains, other blocks hide the wait for memory.
      const double chains = work_.iterations() / work_.counts[*across_scans(parallel_)[0]->as<ir::Scan>()->across];
      replan({.warps = plan_.schedule.warps, .stages = 1, .carry_across = true});
      if (plan_.prefetches.contains(&parallel_) && chains < kMaxResident * processors_) add();
    }
    propose_looking_back();
  }

  // A tile waits long for its chain, so as much as possible should be in registers meanwhile.
  void propose_looking_back() {
    int components = 0;
    bool is_reversed = false;
    for (const ir::Op* scan : across_scans(parallel_)) {
      components += static_cast<int>(scan->results.size());
      is_reversed = is_reversed || scan->as<ir::Scan>()->reverse;
    }
    int words_per_thread = components == 2 ? 128 : 64;
    double registers_per_word = components == 2 && !is_reversed ? 1 : 1.25;
    if (work_.moves_lone_elements) {  // each with its own mask and address
      words_per_thread = 32;
      registers_per_word = 2.5;
    }
    replan({.warps = warps_for(words_per_thread)});
    const int threads = plan_.threads.count();
    const int registers = static_cast<int>(registers_per_word * static_cast<double>(work_.peak_words) / threads) +
                          kLookBackRegisters + kRegistersPerComponent * components;
    ask_for_occupancy(target_.registers_per_processor / registers / threads);
    add();
    plan_.schedule.stages = 1;
    plan_pipelines(analysis_, target_, plan_);
    if (plan_.prefetches.contains(&parallel_) && work_.iterations() > processors_) add();
  }

  void propose_for_products(int warps, bool may_slice) {
    ParallelSchedule schedule{.warps = warps, .group = kGroupRows};
    replan(schedule);
    const bool is_last = 2 * warps * target_.wave_width > kMaxThreads;
    if (estimate_registers(plan_, work_) > target_.registers_per_thread + kToleratedSpills && !is_last) return;
    add();
    if (may_slice) {
      Proposal sliced = proposals_.back();
      sliced.schedule.sliced = true;
      proposals_.push_back({sliced.schedule, kLastResort * sliced.cost});
    }
    schedule.stages = 2;
    replan(schedule);
    add_pipelined(work_.is_aligned ? thread_engine(target_).most_stages : 2);

    // A producer has been timed to pay only beside a matrix unit that reads the ring itself.
    const CopyEngine* bulk = bulk_engine(target_);
    if (bulk == nullptr || !plan_.has_asynchronous_mma() || warps * target_.wave_width > kMaxConsumerThreads) return;
    schedule.producer = true;
    for (schedule.cluster = 1; schedule.cluster <= 2; schedule.cluster *= 2) {
      replan(schedule);
      if (!plan_.has_producer()) return;
      if (schedule.cluster == 1 || plan_.cluster_dimension) add_pipelined(bulk->most_stages);
    }
  }

  // What else takes shared memory is only an estimate, so shallower pipelines are offered too.
  void add_pipelined(int most_stages) {
    if (plan_.pipelines.empty()) return;
    const int fitting = (target_.shared_bytes - store_buffer_bytes(plan_, target_)) / stage_bytes(plan_);
    for (plan_.schedule.stages = std::min(most_stages, fitting); plan_.schedule.stages >= 2; --plan_.schedule.stages)
      add();
  }

  const Analysis& analysis_;
  const ir::Op& parallel_;
  const Target& target_;
  const Machine& machine_;
  Workload work_;
  int processors_;
  bool knows_sizes_;
  int most_splits_;
  std::map<int, Workload> parts_;  // by the count of splits, where there are no products
  Plan plan_;
  std::vector<Proposal> proposals_;
};

// The passes that shape a plan, whatever the schedule.
ir::Kernel as_planned(ir::Kernel kernel, const Variant& variant, const Target& target) {
  swap_skinny_operands(kernel, rows_for_warp_groups(target));
  strip_mine(kernel, variant, kStripMineLimits);
  return kernel;
}

}  // namespace

Proposals propose(const ir::Kernel& kernel, const Variant& variant, const SizeClass& sizes, const Target& target,
                  const Machine& machine) {
  const ir::Kernel planned = as_planned(kernel, variant, target);
  const Analysis analysis(planned, variant);
  Proposals proposals;
  const std::vector<const ir::Op*> written = ir::parallels_of(kernel);
  for (const ir::Op* parallel : ir::parallels_of(planned)) {
    const SplitLoops loops =
        sizes.sizes.empty() ? SplitLoops{} : loops_to_split(kernel, variant, *written[proposals.size()]);
    proposals.push_back(Proposer(analysis, *parallel, loops, sizes, target, machine).run());
  }
  return proposals;
}

void settle(Proposals& proposals, const ir::Kernel& kernel, const Variant& variant, const Target& target) {
  const ir::Kernel planned = as_planned(kernel, variant, target);
  const Analysis analysis(planned, variant);
  const std::vector<const ir::Op*> parallels = ir::parallels_of(planned);
  for (std::size_t i = 0; i < parallels.size(); ++i) {
    const bool can_split = loops_to_split(kernel, variant, *ir::parallels_of(kernel)[i]).count() > 0;
    for (Proposal& proposal : proposals[i]) {
      if (!can_run(proposal.schedule, *parallels[i], target)) continue;  // `lower` says so
      if (!can_split) proposal.schedule.splits = 1;
      Plan plan = plan_dots(analysis, *parallels[i], proposal.schedule, target);
      plan_pipelines(analysis, target, plan);
      proposal.schedule = schedule_as_run(analysis, plan, target);
    }
  }
}

}  // namespace kiln::gpu
