// Prices the search space for a class of sizes, with each count of splits that those allow.

#include <algorithm>
#include <cmath>

#include "compiler/gpu/gpu.h"
#include "compiler/gpu/narrow_scans.h"
#include "compiler/gpu/schedule/search_space.h"
#include "compiler/gpu/strip_loops.h"
#include "compiler/ir/assembly.h"
#include "compiler/ir/builder.h"
#include "compiler/passes/defer_scaling.h"
#include "compiler/passes/pad_k.h"
#include "compiler/passes/simplify.h"
#include "compiler/passes/split_k.h"
#include "compiler/passes/swap_skinny_operands.h"
#include "compiler/passes/widen_loads.h"

namespace kiln::gpu {
namespace {

constexpr double kMaxProductSplits = 32;
constexpr double kBlocksToFill = 48;             // for each processor
constexpr double kPartialsOfOneBlock = 9 << 14;  // elements
constexpr double kPartialsOfEachPart = 1 << 13;
constexpr double kTotalsOfEachPart = 1 << 15;
constexpr double kOperationsPerTotal = 128;  // that a part does itself, for each element of totals that it may read
constexpr int kPartsOfUnknownSizes = 32;
constexpr double kFewestTrips = 8;
constexpr double kFewestSoftmaxTrips = 2;
constexpr double kMaxLastWaveSplits = 6;
constexpr double kWarpsToHideMemory = 16;  // on each processor
constexpr double kLastResort = 1000;       // a factor on the cost

// A block with a producer has its multiprocessor to itself, so it gains nothing by fewer stages.
bool is_no_better(const Option& option, const Option& other) {
  const ParallelSchedule& a = option.schedule;
  const ParallelSchedule& b = other.schedule;
  return a.producer && b.producer && a.stages < b.stages && a.warps == b.warps && a.cluster == b.cluster &&
         a.lookahead == b.lookahead;
}

// What prices depend on of the loops that can be split. Unlike `SplitLoops`, it outlives the IR.
struct LoopFacts {
  LoopFacts(const SplitLoops& loops, const Variant& variant)
      : count(loops.count()),
        reductions(static_cast<int>(loops.carrying.size())),
        partial_bytes(static_cast<double>(loops.bytes)),
        partial_elements(static_cast<double>(1 + loops.elements)),
        seeding_share(loops.seeding_share),
        is_nest(count == 1 && std::ranges::any_of(loops.carrying, &CarryingLoop::is_nest)),
        has_recurrence(loops.has_recurrence()),
        has_softmax(loops.has_softmax()),
        is_decoding(loops.has_skinny_softmax),
        is_often_narrow(is_decoding || loops.has_scan_like_loop()),
        splits_at_each_call(is_often_narrow && !variant.batch_invariant) {}

  int count;
  int reductions;
  double partial_bytes;
  double partial_elements;
  double seeding_share;
  bool is_nest;
  bool has_recurrence;
  bool has_softmax;
  bool is_decoding;
  bool is_often_narrow;      // It tends to have few iterations.
  bool splits_at_each_call;  // With no sizes, the host works out the count of parts.
};

class ParallelPrices {
 public:
  ParallelPrices(const Analysis& analysis, const ir::Op& parallel, const SplitLoops& loops, const Variant& variant,
                 const Target& target, const Machine& machine)
      : model_(analysis, parallel),
        options_(search_space(analysis, parallel, target, machine)),
        largest_cluster_(target.has(Feature::Clusters) ? kLargestCluster : 1),
        loops_(loops, variant) {
    if (has_one_chain(parallel)) chain_dimension_ = *across_scans(parallel)[0]->as<ir::Scan>()->across;
  }

  std::vector<Proposal> propose(const SizeClass& sizes, int processors, double most) const {
    const Workload work = model_.at(sizes, {.is_nest = loops_.is_nest});
    const bool may_split = loops_.count > 0 && !sizes.sizes.empty();
    std::vector<Proposal> proposals;
    const auto offer = [&](const Option& option, const Workload& part, CostModel::Split split) {
      split.partial_bytes = loops_.partial_bytes;
      split.is_decoding = loops_.is_decoding;
      split.is_seeded = loops_.has_recurrence && split.parts > 1;
      split.seeding_share = loops_.seeding_share;
      const double cost = option.cost.seconds(part, split, processors) * (option.schedule.sliced ? kLastResort : 1);
      if (cost > most || std::isinf(cost)) return;
      ParallelSchedule& schedule = proposals.emplace_back(Proposal{option.schedule, cost}).schedule;
      schedule.splits = split.parts;
      schedule.wave = split.only_last_wave ? processors : 0;
      if (split.in_cluster) schedule.cluster = split.parts;
      if (sizes.sizes.empty() && loops_.splits_at_each_call && schedule.packed == 1) {
        schedule.splits = kPartsOfUnknownSizes;
        schedule.wave = option.cost.slots(processors);
      }
      if (schedule.splits > 1) schedule.group = option.group_if_split;
    };
    const std::vector<int> counts = may_split ? counts_of_splits(work, processors) : std::vector<int>{};
    std::vector<Workload> parts;
    for (std::size_t i = 0; work.products.empty() && i < counts.size(); ++i)
      parts.push_back(model_.at(sizes, {loops_.count, counts[i], loops_.is_nest}));
    const int in_last_wave =
        may_split && work.iterations() > processors && !loops_.has_recurrence && !loops_.has_softmax
            ? static_cast<int>(std::min(work.load_rounds / kFewestTrips, kMaxLastWaveSplits))
            : 1;

    const Option* too_slow = nullptr;
    for (const Option& option : options_) {
      if ((too_slow != nullptr && is_no_better(option, *too_slow)) || !suits(option, work, sizes, processors)) continue;
      const std::size_t before = proposals.size();
      if (option.cost.least_seconds(work, processors) <= most) {
        const bool is_for_parts = option.schedule.packed == 1 && option.suits != Suits::FewIterations;
        for (std::size_t i = counts.size(); is_for_parts && i-- > 0;) {
          offer(option, parts.empty() ? work : parts[i], {.parts = counts[i], .reductions = loops_.reductions});
          if (!parts.empty() && loops_.reductions > 0 && !loops_.has_recurrence && !loops_.is_often_narrow &&
              counts[i] <= largest_cluster_)
            offer(option, parts[i],
                  {.parts = counts[i], .reductions = loops_.reductions, .passes = loops_.count, .in_cluster = true});
        }
        offer(option, work, {.passes = work.products.empty() ? loops_.count : 0});
        if (in_last_wave > 1 && option.schedule.producer)
          offer(option, work, {.parts = in_last_wave, .only_last_wave = true});
      }
      too_slow = proposals.size() == before ? &option : nullptr;
    }
    std::ranges::stable_sort(proposals, {}, &Proposal::cost);
    return proposals;
  }

 private:
  bool suits(const Option& option, const Workload& work, const SizeClass& sizes, int processors) const {
    switch (option.suits) {
      case Suits::Any: break;
      case Suits::KnownSizes: return !sizes.sizes.empty();
      case Suits::FewChains:
        return !sizes.sizes.empty() && work.iterations() / work.counts[chain_dimension_] < kMaxResident * processors;
      case Suits::LongChains: return !sizes.sizes.empty() && work.counts[chain_dimension_] >= kFewestTrips;
      case Suits::FewIterations: return work.iterations() * option.schedule.warps < kWarpsToHideMemory * processors;
      case Suits::OneWave: return work.iterations() <= processors;
      case Suits::SeveralWaves: return work.iterations() > processors;
      case Suits::ManyIterations: return work.iterations() > kMaxResident * processors;
    }
    return true;
  }

  // Split-K pays only while processors are idle and each part still has several trips.
  // With no products, a processor needs many blocks to keep memory busy, and each that reads partial results reads all.
  std::vector<int> counts_of_splits(const Workload& work, int processors) const {
    const double idle = processors / work.iterations();
    double limit = idle > 1 ? std::min({4 * idle, work.load_rounds / kFewestTrips, kMaxProductSplits}) : 1;
    if (loops_.has_softmax && !work.products.empty()) {
      limit = std::min({kBlocksToFill * idle, work.most_trips / kFewestSoftmaxTrips,
                        std::max(kPartialsOfOneBlock / loops_.partial_elements, kMaxProductSplits)});
    } else if (work.products.empty()) {
      const double totals =
          std::max(kTotalsOfEachPart, std::sqrt(work.operations * loops_.partial_elements / kOperationsPerTotal));
      const double readable = loops_.has_recurrence ? totals
                              : loops_.count > 1    ? kPartialsOfEachPart
                                                    : kPartialsOfOneBlock;
      limit = std::min({kBlocksToFill * idle, work.most_trips, readable / loops_.partial_elements, double{kMaxSplits}});
    }
    std::vector<int> counts;
    for (int count = 2; count <= limit; count *= 2) counts.push_back(count);
    // A block of products has a multiprocessor to itself, so one more count is that which just fills them all. So it is
    // for the few blocks that seed a recurrence.
    const auto filling = static_cast<int>(std::min(work.products.empty() ? kSeedingResident * idle : idle, limit));
    if ((loops_.has_recurrence || !work.products.empty()) && filling > 2 && std::ranges::count(counts, filling) == 0)
      counts.push_back(filling);
    return counts;
  }

  WorkloadModel model_;
  std::vector<Option> options_;
  int largest_cluster_;
  LoopFacts loops_;
  int chain_dimension_ = 0;
};

// Where assembly runs, the code that defines it is dead, and must not be priced.
void drop_portable_forms(ir::Kernel& kernel, const Target& target) {
  if (kernel.assemblies.empty()) return;
  std::vector<ir::Op*> applied;
  ir::walk(kernel.body, [&](ir::Op& op) {
    if (op.applies(ScalarOp::Asm) && op.operands.size() > 1 &&
        ir::is_for(kernel.assemblies[op.as<ir::Elementwise>()->assembly].target, target))
      applied.push_back(&op);
  });
  ir::Region literals;
  ir::Builder b(kernel, literals);
  for (ir::Op* op : applied) op->operands[0] = b.literal(kernel.type_of(op->result()).dtype, 0);
  std::ranges::move(kernel.body.ops, std::back_inserter(literals.ops));
  kernel.body.ops = std::move(literals.ops);
  if (!applied.empty()) simplify(kernel);
}

// The passes that shape a plan, whatever the schedule.
ir::Kernel as_planned(ir::Kernel kernel, const Variant& variant, const Target& target) {
  select_scaled_products(kernel, target);
  swap_skinny_operands(kernel, rows_for_warp_groups(target));
  pad_k(kernel, rows_for_warp_groups(target));
  defer_scaling(kernel);
  widen_loads(kernel, variant);
  narrow_scans(kernel, variant);
  strip_mine(kernel, variant, kStripMineLimits);
  rematerialize_after_strips(kernel, variant);
  drop_portable_forms(kernel, target);
  return kernel;
}

class GpuPrices : public PriceList {
 public:
  GpuPrices(const ir::Kernel& kernel, const Variant& variant, const Target& target, const Machine& machine)
      : machine_(machine), typical_processors_(target.typical_processors) {
    const ir::Kernel planned = as_planned(kernel, variant, target);
    const Analysis analysis(planned, variant);
    const std::vector<const ir::Op*> written = ir::parallels_of(kernel);
    for (const ir::Op* parallel : ir::parallels_of(planned))
      parallels_.emplace_back(analysis, *parallel, loops_to_split(kernel, variant, *written[parallels_.size()]),
                              variant, target, machine_);
  }

  Proposals propose(const SizeClass& sizes, double most) const override {
    Proposals proposals;
    for (const ParallelPrices& prices : parallels_)
      proposals.push_back(prices.propose(sizes, sizes.processors > 0 ? sizes.processors : typical_processors_, most));
    return proposals;
  }

 private:
  Machine machine_;
  int typical_processors_;
  std::vector<ParallelPrices> parallels_;
};

}  // namespace

std::unique_ptr<PriceList> price_list(const ir::Kernel& kernel, const Variant& variant, const Target& target,
                                      const Machine& machine) {
  return std::make_unique<GpuPrices>(kernel, variant, target, machine);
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
