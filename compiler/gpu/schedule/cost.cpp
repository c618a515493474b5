#include "compiler/gpu/schedule/cost.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/gpu/schedule/occupancy.h"
#include "compiler/gpu/schedule/resources.h"

namespace kiln::gpu {
namespace {

constexpr int kCacheLineBytes = 128;
constexpr double kFragmentBytes = 16;  // of A, that one thread gives a warp group's instruction
constexpr int kRoundsOfExchange = 2;   // to store a part's total, and to load them all
constexpr int kMaskOperations = 16;    // in a trip, counted in AMD's code
constexpr int kStageOperations = 12;   // likewise
constexpr int kSchedulers = 4;         // of a multiprocessor, each of which needs a warp
constexpr double kStripStall = 1.25;   // One warp cannot keep its scheduler busy with a strip-mined loop.

// Units that work side by side overlap well, but never perfectly.
double overlapped(std::initializer_list<double> clocks) {
  double sum = 0;
  for (const double part : clocks) sum += part * part * (part * part);
  return std::sqrt(std::sqrt(sum));
}

// The share of a stage's bytes that lie in the loads for which `counts` holds.
template <typename Predicate>
double share_of_loads(const Plan& plan, const Predicate& counts) {
  double all = 1;
  double counted = 0;
  for (const auto& [loop, pipeline] : plan.pipelines) {
    for (const PipelinedLoad& load : pipeline.loads) {
      all += load.layout.bytes();
      if (load.is_bulk() && counts(load)) counted += load.layout.bytes();
    }
  }
  return counted / all;
}

double multicast_saving(const Plan& plan, const Fit& fit) {
  const auto is_small = [&](const auto& dot) {
    return static_cast<double>(dot.second.result.elements()) < fit.least_multicast_sums;
  };
  if (std::ranges::all_of(plan.dots, is_small)) return 0;
  return share_of_loads(plan, [](const PipelinedLoad& load) { return load.boxes.multicast; }) *
         (1 - 1.0 / plan.schedule.cluster);
}

// A bulk copy takes about twice as long over bytes whose rows are shorter than a line of the cache.
double short_row_factor(const Plan& plan) {
  return 1 + share_of_loads(plan, [](const PipelinedLoad& load) {
           return load.boxes.width * load.layout.element_bytes < kCacheLineBytes;
         });
}

double products_per_clock(const DotPlan& dot, const Machine& machine) {
  const MatrixUnit& unit = dot.unit();
  const Datasheet& datasheet = machine.datasheet;
  if (unit.is_per_thread())
    return dot.instruction->rate * (dot.result.dtype == DType::F64 ? datasheet.f64_lanes : datasheet.f32_lanes);
  return dot.instruction->rate * datasheet.f16_matrix_products * (unit.warps == 1 ? machine.fit.warp_mma_share : 1);
}

// By all threads together, so what they do twice counts twice.
double product_clocks(const DotPlan& dot, int threads, const Machine& machine) {
  const double steps = std::ceil(static_cast<double>(dot.a.shape[dot.a.k_axis]) / dot.k_step());
  const double arithmetic = share_in_shape(dot) * dot.accumulator.register_count() * threads * steps * dot.k_step() /
                            products_per_clock(dot, machine);
  const auto reading = [&](const DotOperand& operand) {
    const int lanes = std::popcount(layout::span_of(operand.layout.lanes));
    return std::ldexp(steps * operand.layout.register_count() * size_of(operand.type),
                      std::max(lanes, 4) + static_cast<int>(operand.layout.warps.size())) /
           machine.datasheet.shared_bytes;
  };
  if (!dot.unit().takes_a_in_registers) {
    const double bytes = steps * dot.k_step() * size_of(dot.a.type) * static_cast<double>(dot.result.elements()) *
                         (1.0 / dot.instruction->m + 1.0 / std::min(dot.result.shape[1], dot.instruction->widest_n));
    return overlapped({arithmetic, bytes / machine.datasheet.shared_bytes});
  }
  // The warps of a group read B once for each instruction's rows.
  if (dot.unit().reads_shared) {
    const double reads = dot.a.layout.register_count() * size_of(dot.a.type) / kFragmentBytes;
    return overlapped({arithmetic, reading(dot.a) + reads * share_in_shape(dot) * reading(dot.b) / dot.unit().warps});
  }
  // Threads overlap about half of their reads with arithmetic.
  return arithmetic + (reading(dot.a) + reading(dot.b)) / 2;
}

bool has_chained_products(const Plan& plan) {
  return std::ranges::any_of(plan.dots, [](const auto& dot) { return !dot.second.used_up.empty(); });
}

// Whether it is the third or a later one of a chain. The wait for the second is in `trip_clocks`.
bool is_late_in_chain(const Plan& plan, const PlannedDot& dot) {
  return std::ranges::any_of(dot.used_up, [&](const ir::Op* op) { return !plan.dots.at(op).used_up.empty(); });
}

// A row that is reduced, or multiplied next, should lie in one warp. With more warps than the rows can occupy, each
// such step goes through shared memory between two barriers, at which the whole block waits.
bool shares_out_rows(const DotPlan& dot) {
  const layout::Element columns = layout::Numbering(dot.result.shape).mask(dot.result.rank() - 1);
  return (layout::span_of(dot.accumulator.warps) & columns) != 0;
}

// Whether its warps take stages from a producer, and feed the matrix unit themselves. That then idles at the start of
// each trip. Hopper's own code was fitted with this included.
bool takes_stages_in_turn(const Plan& plan, const Target& target) {
  const auto is_by_fma = [](const auto& dot) { return dot.second.unit().is_per_thread(); };
  return plan.has_producer() && !plan.has_asynchronous_mma() && std::ranges::none_of(plan.dots, is_by_fma) &&
         !target.has(Feature::Wgmma);
}

// Whether one block's warps always have a product to start, although they feed the unit themselves. Where there may be
// a producer, it was timed to be better still.
bool keeps_units_busy(const Plan& plan, const Target& target) {
  return plan.schedule.warps >= 2 * kSchedulers && gains_by_lagging(plan, target) &&
         plan.pipelines.begin()->second.engine->is_asynchronous &&
         plan.has_producer() == (bulk_engine(target) != nullptr);
}

double stall_factor(const Plan& plan, const Demands& demands, int resident, const Target& target, const Fit& fit) {
  if (plan.has_producer() && !demands.is_aligned) return fit.own_loads_stall;
  if (resident == 1 && keeps_units_busy(plan, target)) return fit.lagging_stall;
  if (plan.dots.empty() || plan.has_producer()) return 1;
  if (plan.pipelines.empty() && demands.multiplies_in_loop) return fit.unpipelined_stall;
  const double lone =
      has_chained_products(plan) && !target.has(Feature::Wgmma) ? fit.lone_chain_stall : fit.lone_block_stall;
  return (plan.has_asynchronous_mma() ? fit.asynchronous_mma_stall : 1) * (resident == 1 ? lone : 1) *
         (plan.schedule.stages <= 2 ? fit.two_stage_stall : 1) *
         (resident << plan.threads.warp_bits < 2 * kSchedulers ? fit.few_warps_stall : 1);
}

// With no producer, each thread masks its loads in every trip, and finds its places in the trip's stage. Hopper's own
// code was fitted with all that included.
double trip_operations(const Plan& plan, const Target& target, const Fit& fit) {
  if (plan.dots.empty() || plan.has_producer() || target.has(Feature::Wgmma)) return 0;
  const int slots = target.kind == TargetKind::Hip ? 2 : 1;  // AMD's datasheets count lanes that only floats can pair
  return slots * plan.threads.count() *
         (kMaskOperations + (plan.schedule.stages > 1 ? kStageOperations : 0) +
          (has_chained_products(plan) ? fit.chain_operations : 0));
}

// Looking ahead needs two warp groups that take turns.
double trip_clocks(const Plan& plan, const Target& target, const Machine& machine) {
  const Fit& fit = machine.fit;
  const double lanes = std::min(1.0 * plan.threads.count() / target.wave_width, 1.0);
  const int barriers = !plan.pipelines.empty() && plan.schedule.stages == 1 ? 2 : 1;
  if (takes_stages_in_turn(plan, target)) return fit.trip_clocks + fit.handover_clocks;
  if (!plan.has_asynchronous_mma() || !has_chained_products(plan))
    return barriers * lanes * fit.trip_clocks + trip_operations(plan, target, fit) / machine.datasheet.f32_lanes;
  return fit.trip_clocks + fit.chained_trip_clocks * (plan.looks_ahead() && plan.schedule.warps == kSchedulers ? 2 : 1);
}

// A producer gets a stage back only when the asynchronous product after the one that read it has started. But other
// products, and those that feed one another, end within their trip.
double wait_in_each_trip(const Plan& plan, const Demands& demands, const Target& target, const Fit& fit) {
  if (!plan.has_producer() && !copies_asynchronously(plan, demands)) return fit.memory_latency_clocks;
  const int stages = plan.schedule.stages;
  return !plan.has_producer() || takes_stages_in_turn(plan, target) || has_chained_products(plan)
             ? fit.memory_latency_clocks / (stages - 1)
             : fit.ring_refill_clocks / (stages - fit.stages_held_by_consumer);
}

double round_up(double value, double multiple) { return std::ceil(value / multiple) * multiple; }

}  // namespace

// One iteration's work.
struct CostModel::Block : Amounts {
  double arithmetic = 0;  // of its products
  double exchanges = 0;   // between its warps
  double links = 0;       // the waits of products for one another
  double least_trip_clocks = 0;
  double chain = 1;  // iterations that it runs in turn
};

CostModel::CostModel(const Plan& plan, const Demands& demands, const Target& target, const Machine& machine)
    : machine_(&machine),
      own_share_(1 - multicast_saving(plan, machine.fit)),
      short_rows_(short_row_factor(plan)),
      wait_in_each_trip_(wait_in_each_trip(plan, demands, target, machine.fit)),
      lone_slowdown_(std::max(
          (demands.has_strip_mined_loop ? kStripStall : 1.0) * kSchedulers * target.wave_width / plan.threads.count(),
          1.0)),
      trip_clocks_(trip_clocks(plan, target, machine)),
      packed_(plan.packed),
      cluster_(plan.cluster_dimension ? plan.schedule.cluster : 1),
      cluster_dimension_(plan.cluster_dimension),
      has_producer_(plan.has_producer()),
      looks_ahead_(plan.looks_ahead()),
      looks_back_(plan.looks_back()),
      runs_ahead_(!plan.pipelines.empty() || (!plan.prefetches.empty() && !looks_back_)),
      has_ring_along_chain_(plan.pipelines.contains(plan.parallel)) {
  const Fit& fit = machine.fit;
  const int threads = plan.threads.count() * packed_;
  for (const ir::Op* op : demands.products) {
    const PlannedDot& dot = plan.dots.at(op);
    const auto is_shared_out = [&](const ir::Op* earlier) { return shares_out_rows(plan.dots.at(earlier)); };
    products_.push_back({.arithmetic = product_clocks(dot, plan.threads.count(), machine),
                         .exchange = std::ranges::any_of(dot.used_up, is_shared_out) ? fit.exchange_clocks : 0,
                         .wait = is_late_in_chain(plan, dot) ? fit.link_clocks : 0});
    if (shares_out_rows(dot)) row_reduction_clocks_ = fit.exchange_clocks;
  }
  const int wanted = estimate_peak_registers(plan, demands, target);
  const int kept =
      has_producer_ ? kProducerThreads.count() * std::max(producer_registers(plan) + kRegisterGranule, 48) : 0;
  const int allowed = std::min(target.registers_per_thread, (target.registers_per_processor - kept) / threads);
  // Where the schedule says how many blocks are resident, the registers are made to fit.
  const bool is_bounded = has_producer_ || plan.schedule.resident > 1;
  Target card = target;
  card.shared_bytes_per_processor = machine.shared_bytes_per_processor;
  const int fitting = occupancy_of({threads, is_bounded ? 0 : std::min(wanted, allowed),
                                    packed_ * estimate_shared_bytes(plan, demands, target)},
                                   card)
                          .blocks;
  resident_ = packed_ * std::max(is_bounded ? std::min(fitting, plan.schedule.resident) : fitting, 1);
  slowdown_ = (1 + std::max(wanted - allowed, 0) / fit.spilled_registers_to_double) *
              stall_factor(plan, demands, resident_, target, fit);
  if (plan.loops_along_chain()) chain_dimension_ = across_scans(*plan.parallel)[0]->as<ir::Scan>()->across;
  if (looks_back_) {
    const double polling =
        (resident_ + static_cast<double>(demands.chain_words) / fit.totals_in_one_poll) * fit.polling_clocks;
    wait_for_chain_ = (fit.look_back_clocks + polling) * (plan.prefetches.empty() ? 1 : fit.prefetched_share);
  }
}

double CostModel::total(double Product::* clocks, const Workload& work) const {
  double sum = 0;
  for (std::size_t i = 0; i < products_.size(); ++i) sum += products_[i].*clocks * work.products[i];
  return sum;
}

// For which one block keeps its multiprocessor's units busy.
double CostModel::block_busy(const Block& block) const {
  const Datasheet& datasheet = machine_->datasheet;
  const Fit& fit = machine_->fit;
  const double copying = has_producer_ || products_.empty() ? 0 : block.loaded_bytes / datasheet.shared_bytes;
  const double others = block.operations / datasheet.f32_lanes * (looks_ahead_ ? fit.lookahead_share : 1) +
                        block.load_rounds * trip_clocks_ + copying;
  const double moved = block.loaded_bytes * own_share_ + block.stored_bytes;
  return slowdown_ * (overlapped({block.arithmetic, moved / fit.cache_bytes_per_clock}) + others) + block.exchanges;
}

// From one block's start to its end, with no other to fill its waits.
double CostModel::block_latency(const Block& block, double busy, double memory) const {
  const double waiting = block.load_rounds * std::max(wait_in_each_trip_, block.least_trip_clocks) + wait_for_chain_;
  // A block that loads in place moves nothing while it computes.
  const double alone = busy * lone_slowdown_ + block.links + memory / (runs_ahead_ || looks_back_ ? 2 : 1);
  const bool starts_loaded = has_producer_ || has_ring_along_chain_;
  return runs_ahead_ ? overlapped({alone, waiting}) + (starts_loaded ? 0 : machine_->fit.memory_latency_clocks)
                     : alone + waiting;
}

double CostModel::launch(const Block& block, double blocks, double footprint_bytes, int processors) const {
  const Fit& fit = machine_->fit;
  const double memory_rate = machine_->memory_bytes_per_clock() * processors;
  const double busy = block_busy(block);
  const double bytes =
      products_.empty() ? block.loaded_bytes + block.stored_bytes + block.rows * fit.row_start_bytes : 0;
  const double latency = block_latency(block, busy, bytes / fit.processor_bytes_per_clock);
  const auto wave = [&](double size) {
    return size == 0 ? 0
                     : overlapped({round_up(std::ceil(size / processors), packed_) * busy, size * bytes / memory_rate,
                                   latency});
  };
  const double slots = static_cast<double>(resident_) * processors;
  const double whole = std::floor(blocks / slots);
  const double waves = block.chain * ((whole > 0 ? whole * wave(slots) : 0) + wave(blocks - whole * slots)) +
                       (has_ring_along_chain_ ? std::ceil(blocks / slots) * fit.memory_latency_clocks : 0);
  // The tiles that feed products are read by many blocks, so memory moves each tensor only once.
  const double streaming = products_.empty() ? 0 : footprint_bytes / memory_rate;
  const double through_cache =
      products_.empty() ? 0
                        : blocks * block.chain * (block.loaded_bytes * own_share_ * short_rows_ + block.stored_bytes);
  const double starting = has_producer_ ? 0 : blocks / packed_ / processors * fit.block_start_clocks;
  return overlapped({waves, streaming, through_cache / processors / fit.busy_cache_bytes_per_clock, starting}) +
         (looks_back_ ? 2 : 1) * fit.launch_clocks + (cluster_dimension_ ? fit.cluster_launch_clocks : 0);
}

double CostModel::split_launches(Block whole, double tiles, const Split& split, double footprint_bytes,
                                 int processors) const {
  const int parts = split.parts;
  for (double* total :
       {&whole.loaded_bytes, &whole.operations, &whole.load_rounds, &whole.arithmetic, &whole.exchanges, &whole.links})
    *total /= parts;
  whole.stored_bytes = split.partial_bytes + (split.is_seeded ? whole.stored_bytes / parts : 0);
  const Fit& fit = machine_->fit;
  const double adding_up = parts * split.partial_bytes * fit.partial_sum_slowdown *
                           (1 / fit.cache_bytes_per_clock + tiles / processors / fit.busy_cache_bytes_per_clock);
  return launch(whole, tiles * parts, footprint_bytes, processors) *
             (split.is_seeded ? 1 + fit.seeding_share_of_products : 1) +
         fit.launch_clocks + adding_up;
}

// As `peel_last_wave` cuts.
double CostModel::with_last_wave(const Workload& work, const Block& block, Split split, int processors) const {
  const double last = work.counts.back();
  const double before_last = work.counts.size() > 1 ? work.counts.end()[-2] : 1;
  const double length = std::max(last, before_last);
  const double breadth = work.iterations() / last / before_last *
                         (work.counts.size() > 1 ? round_up(std::min(last, before_last), cluster_) : 1);
  const double whole =
      std::floor(std::floor(length * breadth / processors) * processors / breadth / cluster_) * cluster_;
  const double left = round_up(length - whole, cluster_) * breadth;
  if (whole == 0 || left == 0 || 2 * left > processors) return std::numeric_limits<double>::infinity();
  split.parts = std::min(split.parts, static_cast<int>(processors / left));
  return launch(block, whole * breadth, work.footprint_bytes * whole / length, processors) +
         split_launches(block, left, split, work.footprint_bytes * (1 - whole / length), processors);
}

// Loops in turn mostly read the same rows, and find in L2 what the resident blocks have left room for.
void CostModel::reuse_rows(Block& block, double blocks_of_processor, int passes) const {
  if (passes <= 1) return;
  const double held = std::min<double>(resident_, blocks_of_processor) * block.loaded_bytes / passes;
  const double found = std::clamp(2 - held / machine_->fit.cache_bytes, 0.0, 1.0);
  block.loaded_bytes *= 1 - found * (passes - 1) / passes;
}

// The last part is left out. Where the loop's own blocks are heavy, these lighter ones fill the device only in larger
// waves.
double CostModel::seeding(const Block& block, double blocks, const Split& split, double footprint_bytes,
                          int processors) const {
  const double most = machine_->fit.seeding_share;
  if (resident_ < kSeedingResident && split.seeding_share < most)
    blocks = round_up(blocks * (split.parts - 1) / split.parts, kSeedingResident * processors);
  return launch(block, blocks, footprint_bytes, processors) * std::min(most, split.seeding_share);
}

double CostModel::seconds(const Workload& work, Split split, int processors) const {
  // The least time of a trip in decoding has the exchanges in it.
  Block block{work,
              total(&Product::arithmetic, work),
              split.is_decoding ? 0 : total(&Product::exchange, work) + work.row_reductions * row_reduction_clocks_,
              total(&Product::wait, work),
              split.is_decoding ? machine_->fit.skinny_trip_clocks : 0,
              chain_dimension_ ? work.counts[*chain_dimension_] : 1};
  double blocks = work.iterations() / block.chain;
  if (cluster_dimension_)
    blocks = blocks / work.counts[*cluster_dimension_] * round_up(work.counts[*cluster_dimension_], cluster_);
  double clocks = 0;
  if (split.only_last_wave) {
    clocks = with_last_wave(work, block, split, processors);
  } else if (split.parts > 1 && !products_.empty()) {
    clocks = split_launches(block, blocks, split, work.footprint_bytes, processors);
  } else {
    const Fit& fit = machine_->fit;
    if (split.parts == 1 || split.in_cluster) reuse_rows(block, blocks / processors, split.passes);
    if (split.in_cluster) {
      block.load_rounds += split.reductions * kRoundsOfExchange;
      block.operations += split.reductions * fit.cluster_sum_operations;
    }
    clocks = launch(block, blocks, work.footprint_bytes, processors) +
             (split.is_seeded ? seeding(block, blocks, split, work.footprint_bytes, processors) : 0) +
             (split.in_cluster ? fit.cluster_launch_clocks : split.reductions * fit.split_k_clocks);
  }
  return clocks / machine_->clocks_per_second();
}

double CostModel::least_seconds(const Workload& work, int processors) const {
  if (products_.empty()) return 0;
  const Fit& fit = machine_->fit;
  const double each = overlapped({slowdown_ * total(&Product::arithmetic, work),
                                  work.loaded_bytes * own_share_ * short_rows_ / fit.busy_cache_bytes_per_clock});
  return (work.iterations() * each / processors + fit.launch_clocks) / machine_->clocks_per_second();
}

}  // namespace kiln::gpu
