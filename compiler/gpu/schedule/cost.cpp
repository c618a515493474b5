#include "compiler/gpu/schedule/cost.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kiln::gpu {
namespace {

constexpr double kClocksPerSecond = 1.7e9;
constexpr double kMemoryLatency = 1200;  // clocks, under load
constexpr double kRingLatency = 1800;    // from when a sum frees a stage until the producer has filled it again
constexpr double kTripClocks = 30;       // of barriers and addresses, in each trip of a loop that loads
constexpr double kLaunchClocks = 4000;
constexpr double kClusterLaunchClocks = 3500;
constexpr double kStartingClocks = 140;    // A multiprocessor starts one block in this time, however small it is.
constexpr double kAddingUpClocks = 12000;  // to drain the parts of a split sum, launch again and read them back
constexpr double kLookBackClocks = 18000;  // for the ticket, the slowest of the earlier tiles, and each level
constexpr double kPollingClocks = 500;     // more, for each block of a multiprocessor that waits too
constexpr double kPrefetchedShare = 0.8;   // of that wait, when tiles come from L2
// In a clock, for each multiprocessor:
constexpr double kMemoryBytes = 13;
constexpr double kCacheBytes = 80;
constexpr double kArrivingBytes = 72;  // Multicast spares the cache, but each block still has to take in every byte.
constexpr double kSharedBytes = 128;
constexpr double kOperations = 128;
constexpr double kGroupSpeedUp = 2;  // of wgmma over mma

constexpr int kLineBytes = 128;
constexpr int kBookkeepingRegisters = 32;
constexpr int kStagingRegisters = 32;  // for the rows' addresses and masks
constexpr int kMaxResidentBlocks = 16;

// Units that work side by side overlap well, but never perfectly.
double overlapped(std::initializer_list<double> clocks) {
  double sum = 0;
  for (const double part : clocks) sum += part * part * (part * part);
  return std::sqrt(std::sqrt(sum));
}

double in_shape(const DotPlan& dot) {
  const layout::Numbering numbering(dot.result.shape);
  return static_cast<double>(dot.result.elements()) / std::ldexp(1.0, numbering.bits());
}

// By all threads together, so what they do twice counts twice.
double product_clocks(const DotPlan& dot, int threads) {
  const double steps = std::ceil(static_cast<double>(dot.a.shape[dot.a.depth_axis]) / dot.depth);
  const double products = in_shape(dot) * dot.accumulator.register_count() * threads * steps * dot.depth;
  double rate = dot.instruction != nullptr ? dot.instruction->products_per_clock : kOperations * dot.depth;
  if (dot.kind == DotPlan::Kind::Fma) rate /= size_of(dot.result.dtype) / 4.0;
  const auto read_bytes = [&](const DotOperand& operand) {
    const int lanes = std::popcount(layout::span_of(operand.layout.lanes));
    return std::ldexp(steps * operand.layout.register_count() * size_of(operand.type),
                      std::max(lanes, 4) + static_cast<int>(operand.layout.warps.size()));
  };
  if (dot.kind == DotPlan::Kind::WarpGroup) {
    return overlapped({products / (rate * kGroupSpeedUp),
                       (read_bytes(dot.a) + in_shape(dot) * read_bytes(dot.b) / 4) / kSharedBytes});
  }
  return products / rate + (read_bytes(dot.a) + read_bytes(dot.b)) / kSharedBytes / 2;
}

// The share of a stage's bytes that lie in the streams for which `counts(pipeline, stream)` holds.
template <typename Predicate>
double share_of_streams(const BlockPlan& plan, const Predicate& counts) {
  double all = 1;
  double counted = 0;
  for (const auto& [loop, pipeline] : plan.pipelines) {
    for (const PipelinedLoad& stream : pipeline.streams) {
      all += stream.layout.bytes();
      if (counts(pipeline, stream)) counted += stream.layout.bytes();
    }
  }
  return counted / all;
}

double multicast_saving(const BlockPlan& plan) {
  const auto is_multicast = [](const Pipeline& /*pipeline*/, const PipelinedLoad& stream) { return stream.multicast; };
  return share_of_streams(plan, is_multicast) * (1 - 1.0 / plan.schedule.cluster);
}

// TMA takes about twice as long over bytes whose rows are shorter than a line of the cache.
double short_row_factor(const BlockPlan& plan) {
  return 1 + share_of_streams(plan, [](const Pipeline& pipeline, const PipelinedLoad& stream) {
           return pipeline.by_producer && stream.box_width * stream.layout.element_bytes < kLineBytes;
         });
}

std::int64_t operand_bytes(const BlockPlan& plan) {
  std::int64_t most = 0;
  for (const auto& [op, dot] : plan.dots) {
    most = std::max(most, ir::Type{dot.a.type, dot.a.shape}.elements() * size_of(dot.a.type) +
                              ir::Type{dot.b.type, dot.b.shape}.elements() * size_of(dot.b.type));
  }
  return most;
}

// How much longer products take when the threads that multiply must also wait for operands and for one another.
double stall_factor(const BlockPlan& plan, int resident) {
  if (plan.pipelines.empty()) return 2;
  return (plan.uses_wgmma() ? 1.3 : 1) * (resident == 1 ? 1.2 : 1) * (plan.schedule.stages == 2 ? 1.1 : 1) *
         (resident * plan.schedule.warps < 8 ? 1.3 : 1);
}

// A producer gets a stage back only when the product after the one that read it has started. But products that feed
// one another end within their trip.
double wait_in_each_trip(const BlockPlan& plan) {
  const bool is_chain = std::ranges::any_of(plan.dots, [](const auto& dot) { return !dot.second.used_up.empty(); });
  const int stages = plan.schedule.stages;
  return plan.producer_ops.empty() || is_chain ? kMemoryLatency / (stages - 1) : kRingLatency / (stages - 1.75);
}

int resident_blocks(const BlockPlan& plan, int registers, const Target& target) {
  if (!plan.producer_ops.empty() || plan.schedule.resident > 1) return plan.schedule.resident;
  const int threads = plan.threads.count();
  int waiting = 0;
  for (const auto& [op, dot] : plan.dots) waiting = std::max(waiting, dot.left_shared_bytes);
  waiting += plan.constant_operand_bytes;
  const int by_shared = target.shared_bytes_per_processor / (stage_bytes(plan) * plan.schedule.stages + waiting + 1024);
  return std::max(std::min({target.registers_per_processor / (threads * registers),
                            target.threads_per_processor / threads, by_shared, kMaxResidentBlocks}),
                  1);
}

// The most that the results of products take at once.
double accumulator_registers(const BlockPlan& plan, const Workload& work) {
  std::unordered_map<const ir::Op*, double> held;
  double always = 0;
  double now = 0;
  double most = 0;
  for (const auto& [op, times] : work.products) {
    const DotPlan& dot = plan.dots.at(op);
    for (const ir::Op* earlier : dot.used_up) now -= std::exchange(held[earlier], 0);
    const double own = in_shape(dot) * dot.accumulator.register_count() * size_of(dot.result.dtype) / 4;
    if (dot.start == DotPlan::Start::Zero) now += held[op] = own;
    if (dot.start == DotPlan::Start::Elsewhere) always += own;
    // ptxas starts many of a warp's instructions before it adds the result of any.
    if (dot.adds_afterwards) always += dot.kind == DotPlan::Kind::WarpGroup ? dot.group_width / 2.0 : own;
    most = std::max(most, now);
  }
  return always + most;
}

}  // namespace

int stage_bytes(const BlockPlan& plan) {
  int permanent = 0;
  int temporary = 0;
  for (const auto& [loop, pipeline] : plan.pipelines) {
    if (pipeline.by_producer) permanent += pipeline.stage_bytes;
    if (!pipeline.by_producer) temporary = std::max(temporary, pipeline.stage_bytes);
  }
  return permanent + temporary;
}

int estimate_registers(const BlockPlan& plan, const Workload& work) {
  double operand_registers = 0;  // of one product at a time
  for (const auto& [op, times] : work.products) {
    const DotPlan& dot = plan.dots.at(op);
    operand_registers = std::max<double>(operand_registers, dot.left_registers);
    if (dot.kind == DotPlan::Kind::WarpGroup) continue;
    const int buffered = dot.kind == DotPlan::Kind::Warp ? 2 : 3;  // steps along k
    const int step_bytes =
        dot.a.layout.register_count() * size_of(dot.a.type) + dot.b.layout.register_count() * size_of(dot.b.type);
    operand_registers = std::max(operand_registers, buffered * step_bytes / 4.0);
  }
  const auto words = static_cast<double>(work.products.empty() ? work.peak_words : work.largest_words);
  const double constants = static_cast<double>(work.constant_words) / plan.threads.count();
  const double registers =
      std::max(accumulator_registers(plan, work) + operand_registers + constants, words / plan.threads.count());
  return static_cast<int>(std::min(registers, 1e6)) + kBookkeepingRegisters;
}

namespace {

double estimate_clocks(const BlockPlan& plan, const Workload& work, const Target& target, int processors) {
  const BlockSchedule& schedule = plan.schedule;
  const int threads = plan.threads.count();
  const bool has_producer = !plan.producer_ops.empty();
  const bool looks_back = plan.looks_back();

  int wanted = estimate_registers(plan, work);
  // A scan holds its tile beside the prefixes of its parts, and in a loop or without vectors the addresses of both too.
  if (plan.has_across && (!looks_back || work.moves_lone_elements))
    wanted += static_cast<int>(2 * work.peak_words / threads);
  // Without cp.async or TMA, operands and their addresses wait in registers on their way to shared memory.
  const bool is_asynchronous = !plan.pipelines.empty() && target.has(Feature::AsyncCopy) && work.is_aligned;
  if (plan.pipelines.empty()) {
    wanted += static_cast<int>(operand_bytes(plan) / 4 / threads);
  } else if (!is_asynchronous) {
    wanted +=
        work.is_aligned ? stage_bytes(plan) / 3 / threads + kStagingRegisters : stage_bytes(plan) * 2 / 5 / threads;
  }
  const int allowed =
      std::min(target.registers_per_thread, (target.registers_per_processor - (has_producer ? 6144 : 0)) / threads);
  const double spilling = 1 + std::max(wanted - allowed, 0) / 16.0;
  const int resident = resident_blocks(plan, std::min(wanted, allowed), target);

  double arithmetic = 0;
  for (const auto& [op, times] : work.products) arithmetic += times * product_clocks(plan.dots.at(op), threads);
  const double copying = has_producer || work.products.empty() ? 0 : work.loaded_bytes / kSharedBytes;
  const double others = work.operations / kOperations + work.load_rounds * kTripClocks + copying;
  // The tiles that feed products are read by many blocks, so they come from the cache.
  const double bytes = work.loaded_bytes * (1 - multicast_saving(plan)) + work.stored_bytes;
  const double memory = work.products.empty() ? (bytes + work.scattered_bytes) / kMemoryBytes : 0;
  const double stalling = work.products.empty() || has_producer ? 1 : stall_factor(plan, resident);
  const double arriving = has_producer ? work.loaded_bytes * short_row_factor(plan) / kArrivingBytes : 0;
  const double busy = spilling * stalling * (overlapped({arithmetic, bytes / kCacheBytes, arriving}) + others);
  const double waiting =
      work.load_rounds * (has_producer || is_asynchronous ? wait_in_each_trip(plan) : kMemoryLatency) +
      (looks_back ? (kLookBackClocks + resident * kPollingClocks) * (plan.prefetches.empty() ? 1 : kPrefetchedShare)
                  : 0);
  // A multiprocessor has four schedulers, and a block that loads in place moves nothing while it computes.
  const bool runs_ahead = !plan.pipelines.empty() || (!plan.prefetches.empty() && !looks_back);
  const double alone = busy * std::max(4.0 / schedule.warps, 1.0) + memory / (runs_ahead || looks_back ? 2 : 1);
  const double latency =
      runs_ahead ? overlapped({alone, waiting}) + (has_producer ? 0 : kMemoryLatency) : alone + waiting;

  double blocks = work.iterations();
  double chain = 1;
  if (plan.has_across && schedule.carry_across)
    chain = work.counts[*across_scans(*plan.block)[0]->as<ir::Scan>()->across];
  if (plan.cluster_dimension) {
    const double count = work.counts[*plan.cluster_dimension];
    blocks *= std::ceil(count / schedule.cluster) * schedule.cluster / count;
  }
  blocks /= chain;
  const auto wave = [&](double size) {
    return size == 0 ? 0 : overlapped({std::ceil(size / processors) * busy, size / processors * memory, latency});
  };
  const double slots = static_cast<double>(resident) * processors;
  const double clocks = chain * (std::floor(blocks / slots) * wave(slots) + wave(std::fmod(blocks, slots)));
  const double first_touch = work.products.empty() ? 0 : work.footprint_bytes / processors / kMemoryBytes;
  const double starting = has_producer ? 0 : blocks / processors * kStartingClocks;
  return overlapped({clocks, first_touch, starting}) + (looks_back ? 2 : 1) * kLaunchClocks +
         (plan.cluster_dimension ? kClusterLaunchClocks : 0);
}

}  // namespace

double estimate_seconds(const BlockPlan& plan, const Workload& whole, const Target& target, int processors) {
  const int splits = plan.schedule.splits;
  if (splits == 1) return estimate_clocks(plan, whole, target, processors) / kClocksPerSecond;
  Workload part = whole;
  part.counts.push_back(splits);
  for (double* total : {&part.loaded_bytes, &part.operations, &part.load_rounds}) *total /= splits;
  part.stored_bytes = 0;
  for (auto& [op, times] : part.products) {
    times /= splits;
    part.stored_bytes +=
        static_cast<double>(plan.dots.at(op).result.elements() * size_of(plan.dots.at(op).result.dtype));
  }
  const double adding_up = kAddingUpClocks + splits * part.stored_bytes / kCacheBytes * 4;
  return (estimate_clocks(plan, part, target, processors) + adding_up) / kClocksPerSecond;
}

}  // namespace kiln::gpu
