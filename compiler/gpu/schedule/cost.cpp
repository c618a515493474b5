#include "compiler/gpu/schedule/cost.h"

#include <algorithm>
#include <cmath>

#include "compiler/gpu/schedule/occupancy.h"
#include "compiler/gpu/schedule/resources.h"

namespace kiln::gpu {
namespace {

constexpr int kCacheLineBytes = 128;
constexpr int kSchedulers = 4;          // of a multiprocessor, each of which needs a warp
constexpr int kPartialSumSlowdown = 4;  // Partial sums are read back at about a quarter of the cache's rate.
constexpr int kTotalsInOnePoll = 8;     // words of a tile's totals, which cost as much as one more block that polls
constexpr int kProducerRegisters = 128 * 48;  // that its warp group keeps from the consumers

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
      if (pipeline.engine->is_bulk && counts(load)) counted += load.layout.bytes();
    }
  }
  return counted / all;
}

double multicast_saving(const Plan& plan) {
  return share_of_loads(plan, [](const PipelinedLoad& load) { return load.boxes.multicast; }) *
         (1 - 1.0 / plan.schedule.cluster);
}

// A bulk copy takes about twice as long over bytes whose rows are shorter than a line of the cache.
double short_row_factor(const Plan& plan) {
  return 1 + share_of_loads(plan, [](const PipelinedLoad& load) {
           return load.boxes.width * load.layout.element_bytes < kCacheLineBytes;
         });
}

// All times are in clocks.
class Pricer {
 public:
  Pricer(const Plan& plan, const Workload& work, const Target& target, const Machine& machine)
      : plan_(plan),
        work_(work),
        datasheet_(machine.datasheet),
        fit_(machine.fit),
        memory_bytes_per_clock_(machine.memory_bytes_per_clock()),
        has_producer_(plan.has_producer()) {
    const int threads = plan.threads.count();
    const int wanted = estimate_peak_registers(plan, work);
    const int allowed = std::min(target.registers_per_thread,
                                 (target.registers_per_processor - (has_producer_ ? kProducerRegisters : 0)) / threads);
    spilling_ = 1 + std::max(wanted - allowed, 0) / fit_.spilled_registers_to_double;
    // Where the schedule says how many blocks are resident, the registers are made to fit.
    const bool is_bounded = has_producer_ || plan.schedule.resident > 1;
    const int fitting =
        occupancy_of({threads, is_bounded ? 0 : std::min(wanted, allowed), estimate_shared_bytes(plan, work, target)},
                     target)
            .blocks;
    resident_ = std::max(is_bounded ? std::min(fitting, plan.schedule.resident) : fitting, 1);
  }

  double launch(int processors) const {
    const double busy = block_busy();
    const double bytes = work_.products.empty() ? moved_bytes() + work_.rows * fit_.row_start_bytes : 0;
    const double latency = block_latency(busy, bytes / fit_.processor_bytes_per_clock);
    const auto wave = [&](double size) {
      const double memory = size / processors * bytes / memory_bytes_per_clock_;
      return size == 0 ? 0 : overlapped({std::ceil(size / processors) * busy, memory, latency});
    };

    const double chain =
        plan_.loops_along_chain() ? work_.counts[*across_scans(*plan_.parallel)[0]->as<ir::Scan>()->across] : 1;
    double blocks = work_.iterations();
    if (plan_.cluster_dimension) {
      const double count = work_.counts[*plan_.cluster_dimension];
      blocks *= std::ceil(count / plan_.schedule.cluster) * plan_.schedule.cluster / count;
    }
    blocks /= chain;
    const double slots = static_cast<double>(resident_) * processors;
    const double waves = chain * (std::floor(blocks / slots) * wave(slots) + wave(std::fmod(blocks, slots)));
    // The tiles that feed products are read by many blocks, so memory moves each tensor only once.
    const double streaming = work_.products.empty() ? 0 : work_.footprint_bytes / processors / memory_bytes_per_clock_;
    const double starting = has_producer_ ? 0 : blocks / processors * fit_.block_start_clocks;
    return overlapped({waves, streaming, starting}) + (plan_.looks_back() ? 2 : 1) * fit_.launch_clocks +
           work_.split_reductions * fit_.split_k_clocks + (plan_.cluster_dimension ? fit_.cluster_launch_clocks : 0);
  }

 private:
  double moved_bytes() const { return work_.loaded_bytes * (1 - multicast_saving(plan_)) + work_.stored_bytes; }

  double products_per_clock(const DotPlan& dot) const {
    const MatrixUnit& unit = dot.unit();
    if (unit.is_per_thread())
      return dot.instruction->rate * (dot.result.dtype == DType::F64 ? datasheet_.f64_lanes : datasheet_.f32_lanes);
    return dot.instruction->rate * datasheet_.f16_matrix_products * (unit.warps == 1 ? fit_.warp_mma_share : 1);
  }

  // By all threads together, so what they do twice counts twice.
  double product(const DotPlan& dot) const {
    const double steps = std::ceil(static_cast<double>(dot.a.shape[dot.a.k_axis]) / dot.k_step());
    const double arithmetic = share_in_shape(dot) * dot.accumulator.register_count() * plan_.threads.count() * steps *
                              dot.k_step() / products_per_clock(dot);
    const auto reading = [&](const DotOperand& operand) {
      const int lanes = std::popcount(layout::span_of(operand.layout.lanes));
      return std::ldexp(steps * operand.layout.register_count() * size_of(operand.type),
                        std::max(lanes, 4) + static_cast<int>(operand.layout.warps.size())) /
             datasheet_.shared_bytes;
    };
    // The warps of a group read B once for all of them. Threads overlap about half of their reads with arithmetic.
    if (dot.unit().reads_shared)
      return overlapped({arithmetic, reading(dot.a) + share_in_shape(dot) * reading(dot.b) / dot.unit().warps});
    return arithmetic + (reading(dot.a) + reading(dot.b)) / 2;
  }

  double stall_factor() const {
    if (work_.products.empty() || has_producer_) return 1;
    if (plan_.pipelines.empty()) return fit_.unpipelined_stall;
    return (plan_.has_asynchronous_mma() ? fit_.asynchronous_mma_stall : 1) *
           (resident_ == 1 ? fit_.lone_block_stall : 1) * (plan_.schedule.stages == 2 ? fit_.two_stage_stall : 1) *
           (resident_ * plan_.schedule.warps < 2 * kSchedulers ? fit_.few_warps_stall : 1);
  }

  // For which one block keeps its multiprocessor's units busy.
  double block_busy() const {
    double arithmetic = 0;
    for (const auto& [op, times] : work_.products) arithmetic += times * product(plan_.dots.at(op));
    const double copying = has_producer_ || work_.products.empty() ? 0 : work_.loaded_bytes / datasheet_.shared_bytes;
    const double others = work_.operations / datasheet_.f32_lanes + work_.load_rounds * fit_.trip_clocks + copying;
    const double arriving =
        has_producer_ ? work_.loaded_bytes * short_row_factor(plan_) / fit_.arriving_bytes_per_clock : 0;
    return spilling_ * stall_factor() *
           (overlapped({arithmetic, moved_bytes() / fit_.cache_bytes_per_clock, arriving}) + others);
  }

  // A producer gets a stage back only when the product after the one that read it has started. But products that feed
  // one another end within their trip.
  double wait_in_each_trip() const {
    if (!has_producer_ && !copies_asynchronously(plan_, work_)) return fit_.memory_latency_clocks;
    const bool is_chain = std::ranges::any_of(plan_.dots, [](const auto& dot) { return !dot.second.used_up.empty(); });
    const int stages = plan_.schedule.stages;
    return !has_producer_ || is_chain ? fit_.memory_latency_clocks / (stages - 1)
                                      : fit_.ring_refill_clocks / (stages - fit_.stages_held_by_consumer);
  }

  // From one block's start to its end, with no other to fill its waits.
  double block_latency(double busy, double memory) const {
    const bool looks_back = plan_.looks_back();
    double waiting = work_.load_rounds * wait_in_each_trip();
    if (looks_back)
      waiting += (fit_.look_back_clocks +
                  (resident_ + static_cast<double>(work_.chain_words) / kTotalsInOnePoll) * fit_.polling_clocks) *
                 (plan_.prefetches.empty() ? 1 : fit_.prefetched_share);
    // A block that loads in place moves nothing while it computes.
    const bool runs_ahead = !plan_.pipelines.empty() || (!plan_.prefetches.empty() && !looks_back);
    const double alone = busy * std::max(static_cast<double>(kSchedulers) / plan_.schedule.warps, 1.0) +
                         memory / (runs_ahead || looks_back ? 2 : 1);
    return runs_ahead ? overlapped({alone, waiting}) + (has_producer_ ? 0 : fit_.memory_latency_clocks)
                      : alone + waiting;
  }

  const Plan& plan_;
  const Workload& work_;
  const Datasheet& datasheet_;
  const Fit& fit_;
  double memory_bytes_per_clock_;
  bool has_producer_;
  double spilling_ = 1;  // a factor on the time
  int resident_ = 1;
};

}  // namespace

double estimate_seconds(const Plan& plan, const Workload& whole, const Target& target, const Machine& machine,
                        int processors) {
  const int splits = plan.schedule.splits;
  if (splits == 1 || whole.products.empty())
    return Pricer(plan, whole, target, machine).launch(processors) / machine.clocks_per_second();
  Workload part = whole;
  part.counts.push_back(splits);
  for (double* total : {&part.loaded_bytes, &part.operations, &part.load_rounds}) *total /= splits;
  part.stored_bytes = 0;
  for (auto& [op, times] : part.products) {
    times /= splits;
    part.stored_bytes +=
        static_cast<double>(plan.dots.at(op).result.elements() * size_of(plan.dots.at(op).result.dtype));
  }
  const double adding_up =
      machine.fit.split_k_clocks + splits * part.stored_bytes / machine.fit.cache_bytes_per_clock * kPartialSumSlowdown;
  return (Pricer(plan, part, target, machine).launch(processors) + adding_up) / machine.clocks_per_second();
}

}  // namespace kiln::gpu
