#include <algorithm>

#include "compiler/gpu/gpu.h"
#include "compiler/gpu/schedule/cost.h"
#include "compiler/passes/split_k.h"
#include "compiler/passes/swap_skinny_operands.h"
#include "compiler/passes/tile_k.h"

namespace kiln::gpu {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxProducerStages = 12;
constexpr int kMaxCopyStages = 4;
constexpr int kMaxResident = 8;
constexpr int kToleratedSpills = 32;  // registers
constexpr double kMaxSplits = 32;
constexpr double kFewestTrips = 8;
constexpr int kLeanRegisters = 128;
constexpr int kNearlyLeanRegisters = 152;
constexpr int kLookBackRegisters = 20;
constexpr int kRegistersPerComponent = 8;
constexpr int kGroupRows = 8;
constexpr double kLastResort = 1000;     // a factor on the cost
constexpr int kStoreBufferBytes = 4096;  // of a warp that stores by TMA

struct Option {
  BlockSchedule schedule;
  double cost = 0;
};

class Proposer {
 public:
  Proposer(const Analysis& analysis, const ir::Op& block, const SizeClass& sizes, const Target& target)
      : analysis_(analysis),
        block_(block),
        target_(target),
        work_(estimate_workload(analysis, block, sizes)),
        processors_(sizes.processors > 0 ? sizes.processors : target.typical_processors),
        knows_sizes_(!sizes.sizes.empty()),
        most_splits_(most_splits()) {}

  std::vector<Option> run() {
    if (work_.products.empty()) {
      propose_for_memory();
    } else {
      const bool may_slice = padding_may_overfill(analysis_.kernel, block_, target_.shared_bytes);
      for (int warps = 1; warps * target_.wave_width <= kMaxThreads; warps *= 2) propose_for_products(warps, may_slice);
    }
    std::ranges::stable_sort(options_, {}, &Option::cost);
    return options_;
  }

 private:
  BlockPlan plan(const BlockSchedule& schedule) {
    // The products depend only on the warps, and are the dearest part to plan.
    if (dots_.block == nullptr || dots_.schedule.warps != schedule.warps)
      dots_ = plan_dots(analysis_, block_, schedule, target_);
    BlockPlan plan = dots_;
    plan.schedule = schedule;
    plan_pipelines(analysis_, target_, plan);
    return plan;
  }

  void add(BlockPlan& plan) {
    for (plan.schedule.splits = most_splits_; plan.schedule.splits >= 1; plan.schedule.splits /= 2) {
      options_.push_back({plan.schedule, estimate_seconds(plan, work_, target_, processors_)});
    }
  }

  // A sum is worth splitting only while processors are idle and each part still has several trips.
  int most_splits() const {
    if (!knows_sizes_ || !can_split_k(analysis_.kernel, block_)) return 1;
    const double limit = std::min({4 * processors_ / work_.iterations(), work_.load_rounds / kFewestTrips, kMaxSplits});
    return work_.iterations() >= processors_
               ? 1
               : std::max(static_cast<int>(std::bit_floor(static_cast<unsigned>(limit))), 1);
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

  void propose_without_chain(BlockPlan& plain) {
    const int registers = estimate_registers(plain, work_);
    const bool is_lean = registers <= kLeanRegisters;
    // A rolled loop is bound by arithmetic and needs warps to keep it busy, but ptxas takes any registers that it may.
    if (work_.has_rolled_loop && is_lean && target_.kind == TargetKind::Cuda) {
      plain.schedule.resident =
          std::clamp(target_.registers_per_processor / kLeanRegisters / plain.threads.count(), 1, kMaxResident);
    }
    add(plain);
    if (work_.has_rolled_loop || is_lean || !work_.is_aligned || !target_.has(Feature::AsyncCopy)) return;
    // Too few warps fit to hide the wait for memory. If they can hide the wait for L2, that saves a ring's barrier.
    BlockSchedule schedule = plain.schedule;
    schedule.stages = registers <= kNearlyLeanRegisters ? 1 : 2;
    BlockPlan ahead = plan(schedule);
    if (!ahead.prefetches.empty()) add(ahead);
    add_pipelined(ahead, schedule.stages, 0);
  }

  void propose_for_memory() {
    const bool has_chain = has_one_chain(block_);
    BlockPlan chosen = plan({.warps = warps_for(32), .carry_across = has_chain});
    if (!has_chain) return propose_without_chain(chosen);
    // With few chains a loop would leave the card idle, so it is chosen only for sizes that are known.
    if (knows_sizes_) add(chosen);

    propose_looking_back();
  }

  // A tile waits long for its chain, so as much as possible should be in registers meanwhile.
  void propose_looking_back() {
    int components = 0;
    bool is_reversed = false;
    for (const ir::Op* scan : across_scans(block_)) {
      components += static_cast<int>(scan->results.size());
      is_reversed = is_reversed || scan->as<ir::Scan>()->reverse;
    }
    int words_per_thread = components == 2 ? 128 : 64;
    double registers_per_word = components == 2 && !is_reversed ? 1 : 1.25;
    if (work_.moves_lone_elements) {  // each with its own mask and address
      words_per_thread = 32;
      registers_per_word = 2.5;
    }
    BlockPlan chosen = plan({.warps = warps_for(words_per_thread)});
    const int threads = chosen.threads.count();
    const int registers = static_cast<int>(registers_per_word * static_cast<double>(work_.peak_words) / threads) +
                          kLookBackRegisters + kRegistersPerComponent * components;
    const int fitting = std::min(target_.registers_per_processor / registers, target_.threads_per_processor) / threads;
    if (target_.kind == TargetKind::Cuda) chosen.schedule.resident = std::clamp(fitting, 1, kMaxResident);
    add(chosen);
    chosen.schedule.stages = 2;
    plan_pipelines(analysis_, target_, chosen);
    if (chosen.prefetches.contains(&block_) && chosen.pipelines.empty() && work_.iterations() > processors_)
      add(chosen);
  }

  void propose_for_products(int warps, bool may_slice) {
    const BlockSchedule plain{.warps = warps, .group = kGroupRows};
    BlockPlan unpipelined = plan(plain);
    const bool is_last = 2 * warps * target_.wave_width > kMaxThreads;
    if (estimate_registers(unpipelined, work_) > target_.registers_per_thread + kToleratedSpills && !is_last) return;
    add(unpipelined);
    if (may_slice) {
      Option sliced = options_.back();
      sliced.schedule.sliced = true;
      options_.push_back({sliced.schedule, kLastResort * sliced.cost});
    }
    BlockSchedule schedule = plain;
    schedule.stages = 2;
    add_pipelined(plan(schedule), target_.has(Feature::AsyncCopy) && work_.is_aligned ? kMaxCopyStages : 2, 0);
    if (!target_.has(Feature::TensorCopy) || warps < 4 || warps > 16) return;
    schedule.producer = true;
    for (schedule.cluster = 1; schedule.cluster <= 2; schedule.cluster *= 2) {
      const BlockPlan specialised = plan(schedule);
      if (specialised.producer_ops.empty() || !specialised.uses_wgmma()) return;
      if (schedule.cluster == 1 || specialised.cluster_dimension)
        add_pipelined(specialised, kMaxProducerStages, warps * kStoreBufferBytes);
    }
  }

  // Other buffers are not known yet, so shallower pipelines are offered too.
  void add_pipelined(BlockPlan plan, int most_stages, int reserved_bytes) {
    if (plan.pipelines.empty()) return;
    const int fitting = (target_.shared_bytes - reserved_bytes) / stage_bytes(plan);
    for (plan.schedule.stages = std::min(most_stages, fitting); plan.schedule.stages >= 2; --plan.schedule.stages)
      add(plan);
  }

  const Analysis& analysis_;
  const ir::Op& block_;
  const Target& target_;
  Workload work_;
  int processors_;
  bool knows_sizes_;
  int most_splits_;
  BlockPlan dots_;
  std::vector<Option> options_;
};

}  // namespace

std::vector<Proposal> propose(const ir::Kernel& kernel, const Variant& variant, const SizeClass& sizes,
                              const Target& target) {
  ir::Kernel rolled = kernel;
  if (target.has(Feature::Wgmma)) swap_skinny_operands(rolled, kWgmmaRows);
  strip_mine(rolled, variant, kStripMineLimits);
  const Analysis analysis(rolled, variant);
  std::vector<std::vector<Option>> options;
  std::size_t most = 1;
  for (const ir::Op* block : parallel_blocks(rolled)) {
    most = std::max(most, options.emplace_back(Proposer(analysis, *block, sizes, target).run()).size());
  }
  // Each proposal steps every block down to its next best, and the last gives each its most frugal.
  std::vector<Proposal> proposals(most + (options.size() > 1 ? 1 : 0));
  for (const std::vector<Option>& ranked : options) {
    const auto frugal = std::ranges::min_element(
        ranked, {}, [](const Option& option) { return std::pair(option.schedule.stages, !option.schedule.sliced); });
    for (std::size_t rank = 0; rank < proposals.size(); ++rank) {
      const Option& option = rank < ranked.size() ? ranked[rank] : *frugal;
      proposals[rank].schedule.push_back(option.schedule);
      proposals[rank].cost += option.cost;
    }
  }
  std::ranges::stable_sort(proposals, {}, &Proposal::cost);
  return proposals;
}

}  // namespace kiln::gpu
