// The search space: the schedules worth trying for each `parallel`. None of it depends on the sizes.

#include "compiler/gpu/schedule/search_space.h"

#include <algorithm>

#include "compiler/gpu/schedule/occupancy.h"
#include "compiler/gpu/schedule/resources.h"
#include "compiler/passes/tile_k.h"

namespace kiln::gpu {
namespace {

constexpr int kToleratedSpills = 32;  // registers
constexpr int kLeanRegisters = 128;
constexpr int kNearlyLeanRegisters = 152;
constexpr int kStagesOfLeanLoop = 3;
constexpr int kLookBackRegisters = 20;
constexpr int kRegistersPerComponent = 8;
constexpr int kGroupRows = 8;
constexpr int kProducerWarps = 1 << kProducerThreads.warp_bits;
constexpr int kThreadsOfLoneBlock = 256;
constexpr double kStripsOfLoneBlock = 0.4;  // of shared memory, which with the rest of its needs is over half
constexpr int kPackedWarps = 8;
constexpr int kElementsOfOneThread = 16;

class Proposer {
 public:
  Proposer(const Analysis& analysis, const ir::Op& parallel, const Target& target, const Machine& machine)
      : analysis_(analysis),
        parallel_(parallel),
        target_(target),
        machine_(machine),
        demands_(estimate_demands(analysis, parallel)) {}

  std::vector<Option> run() && {
    if (demands_.products.empty()) {
      propose_for_memory();
    } else {
      const bool may_slice = padding_may_overfill(analysis_.kernel, parallel_, target_.shared_bytes);
      for (int warps = 1; warps * target_.wave_width <= kMaxThreads; warps *= 2) propose_for_products(warps, may_slice);
    }
    add_packed();
    return std::move(options_);
  }

 private:
  // The products depend only on the threads, and are the dearest part to plan.
  void replan(const ParallelSchedule& schedule) {
    if (plan_.parallel == nullptr || plan_.schedule.warps != schedule.warps || plan_.schedule.packed != schedule.packed)
      plan_ = plan_dots(analysis_, parallel_, schedule, target_);
    plan_.schedule = schedule;
    plan_pipelines(analysis_, target_, plan_);
  }

  // Proposes the plan as it stands.
  void add(Suits suits = Suits::Any) {
    options_.push_back({schedule_as_run(analysis_, plan_, target_), CostModel(plan_, demands_, target_, machine_),
                        suits, plan_.schedule.group});
  }

  // A multiprocessor holds too few blocks of one warp, and starts them too slowly. So such iterations are also
  // offered several to a block.
  void add_packed() {
    const bool is_for_threads = is_tiny(analysis_, parallel_, kElementsOfOneThread);
    for (std::size_t i = 0, end = options_.size(); i < end; ++i) {
      ParallelSchedule schedule = options_[i].schedule;
      if (schedule.warps > 1 || schedule.resident > 1 || schedule.sliced) continue;
      schedule.warps = demands_.products.empty() ? kPackedWarps : kPackedWarps / 2;
      schedule.packed = schedule.warps * (is_for_threads ? target_.wave_width : 1);
      replan(schedule);
      if (plan_.packed > 1 &&
          plan_.packed * estimate_shared_bytes(plan_, demands_, target_) <= target_.shared_bytes / 2)
        add(Suits::ManyIterations);
    }
  }

  // Enough words for each thread to keep several loads in flight, and few enough to leave room for other blocks.
  int warps_for(int words_per_thread) const {
    int threads = target_.wave_width;
    const auto words_allowed = [&] {
      return threads < 128 ? words_per_thread / 4 : threads < 256 ? words_per_thread : 128;
    };
    while (threads < kMaxThreads && demands_.largest_words > std::int64_t{threads} * words_allowed()) threads *= 2;
    return threads / target_.wave_width;
  }

  void propose_without_chain() {
    const int registers = estimate_registers(plan_, demands_);
    const bool is_lean = registers <= kLeanRegisters;
    // A strip-mined loop is bound by arithmetic and needs warps to keep it busy, but ptxas takes any registers that it
    // may.
    if (demands_.has_strip_mined_loop && is_lean)
      ask_for_occupancy(target_.registers_per_processor / kLeanRegisters / plan_.threads.count());
    add();
    // Strips that leave room for only one block need more warps to keep its multiprocessor busy.
    if (static_cast<double>(demands_.strip_mined_bytes) > kStripsOfLoneBlock * target_.shared_bytes_per_processor &&
        plan_.threads.count() < kThreadsOfLoneBlock) {
      replan({.warps = kThreadsOfLoneBlock / target_.wave_width});
      add(Suits::OneWave);
    }
    if (!demands_.is_aligned || !thread_engine(target_).is_asynchronous) return;
    // Lean strips have been given the warps that hide the wait for memory.
    if (demands_.has_strip_mined_loop && (is_lean || !demands_.folds_in_loop)) return;
    // Too few warps fit to hide the wait for memory, or there are too few iterations. If they can hide the wait for L2,
    // that saves a ring's barrier. But a fold has barriers anyway, and a load after one cannot start before it.
    if (is_lean && !demands_.folds_in_loop) return;
    ParallelSchedule schedule = plan_.schedule;
    schedule.stages = registers <= kNearlyLeanRegisters && !demands_.folds_in_loop ? 1 : 2;
    replan(schedule);
    if (!plan_.prefetches.empty()) add();
    add_pipelined(is_lean ? kStagesOfLeanLoop : schedule.stages, is_lean ? Suits::FewIterations : Suits::Any);
  }

  // Left alone, AMD's compiler takes all 512 of a CDNA's registers, half of which arithmetic cannot use.
  void ask_for_two_waves() {
    constexpr int kSimds = 4;
    const int blocks = 2 * kSimds / plan_.schedule.warps;
    const bool fits = 2 * estimate_peak_registers(plan_, demands_, target_) <= target_.registers_per_thread &&
                      blocks * estimate_shared_bytes(plan_, demands_, target_) <= target_.shared_bytes_per_processor;
    plan_.schedule.resident = fits && target_.wave_width == 64 ? std::max(blocks, 1) : 1;
  }

  // There is no gain in capping registers for more blocks than shared memory lets in.
  void ask_for_occupancy(int blocks) {
    if (target_.kind != TargetKind::Cuda) return;
    const int fitting = occupancy_of({.threads = plan_.threads.count(),
                                      .shared_bytes = estimate_shared_bytes(plan_, demands_, target_)},
                                     target_)
                            .blocks;
    plan_.schedule.resident = std::clamp(std::min(blocks, fitting), 1, kMaxResident);
  }

  void propose_for_memory() {
    const bool has_chain = has_one_chain(parallel_);
    replan({.warps = warps_for(32), .carry_across = has_chain});
    if (!has_chain) return propose_without_chain();
    add(target_.has(Feature::LookBack) ? Suits::KnownSizes : Suits::Any);
    replan({.warps = plan_.schedule.warps, .stages = 1, .carry_across = true});
    if (plan_.prefetches.contains(&parallel_)) add(Suits::FewChains);
    if (demands_.is_aligned && !demands_.moves_lone_elements && thread_engine(target_).is_asynchronous) {
      replan({.warps = plan_.schedule.warps, .stages = 2, .carry_across = true});
      add_pipelined(thread_engine(target_).most_stages, Suits::LongChains);
    }
    if (target_.has(Feature::LookBack)) propose_looking_back();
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
    if (demands_.moves_lone_elements) {  // each with its own mask and address
      words_per_thread = 32;
      registers_per_word = 2.5;
    }
    replan({.warps = warps_for(words_per_thread)});
    const int threads = plan_.threads.count();
    const int registers = static_cast<int>(registers_per_word * static_cast<double>(demands_.peak_words) / threads) +
                          kLookBackRegisters + kRegistersPerComponent * components;
    ask_for_occupancy(target_.registers_per_processor / registers / threads);
    add();
    plan_.schedule.stages = 1;
    plan_pipelines(analysis_, target_, plan_);
    if (plan_.prefetches.contains(&parallel_)) add(Suits::SeveralWaves);
  }

  void propose_for_products(int warps, bool may_slice) {
    ParallelSchedule schedule{.warps = warps, .group = kGroupRows};
    schedule.carry_across = !target_.has(Feature::LookBack) && has_one_chain(parallel_);
    if (!can_run(schedule, parallel_, target_)) return;
    replan(schedule);
    const bool is_last = 2 * warps * target_.wave_width > kMaxThreads;
    if (estimate_registers(plan_, demands_) > target_.registers_per_thread + kToleratedSpills && !is_last) return;
    add();
    if (may_slice) {
      options_.push_back(options_.back());
      options_.back().schedule.sliced = true;
    }
    schedule.stages = 2;
    replan(schedule);
    add_pipelined(demands_.is_aligned ? thread_engine(target_).most_stages : 2);

    const CopyEngine* bulk = bulk_engine(target_);
    if (bulk == nullptr || warps < kProducerWarps || warps * target_.wave_width > kMaxConsumerThreads) return;
    schedule.producer = true;
    for (schedule.cluster = 1; schedule.cluster <= 2; schedule.cluster *= 2) {
      replan(schedule);
      if (!plan_.has_producer()) return;
      if (schedule.cluster > 1 && !plan_.cluster_dimension) return;
      add_pipelined(bulk->most_stages);
      if (demands_.products.size() < 2) continue;
      ParallelSchedule ahead = schedule;
      ahead.lookahead = true;
      replan(ahead);
      if (plan_.looks_ahead()) add_pipelined(bulk->most_stages);
    }
  }

  // What else takes shared memory is only an estimate, so shallower pipelines are offered too.
  void add_pipelined(int most_stages, Suits suits = Suits::Any) {
    if (plan_.pipelines.empty()) return;
    const int fitting = (target_.shared_bytes - lasting_buffer_bytes(plan_, target_)) / stage_bytes(plan_);
    const int fewest = target_.has(Feature::Prefetch) || plan_.dots.empty() ? 2 : 1;
    for (plan_.schedule.stages = std::min(most_stages, fitting); plan_.schedule.stages >= fewest;
         --plan_.schedule.stages) {
      if (target_.kind == TargetKind::Hip && !plan_.dots.empty()) ask_for_two_waves();
      add(suits);
    }
  }

  const Analysis& analysis_;
  const ir::Op& parallel_;
  const Target& target_;
  const Machine& machine_;
  Demands demands_;
  Plan plan_;
  std::vector<Option> options_;
};

}  // namespace

std::vector<Option> search_space(const Analysis& analysis, const ir::Op& parallel, const Target& target,
                                 const Machine& machine) {
  return Proposer(analysis, parallel, target, machine).run();
}

}  // namespace kiln::gpu
