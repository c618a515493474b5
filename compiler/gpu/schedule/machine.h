#pragma once

// The machine model of each family of GPUs, on which the cost model prices schedules.

#include <algorithm>
#include <span>
#include <string_view>

#include "runtime/target/target.h"

namespace kiln::gpu {

/// From the vendor's data for one card of the family. Rates are for one multiprocessor in one clock.
struct Datasheet {
  std::string_view card;
  int processors;
  double clock_mhz;  ///< boosted
  double memory_gb_per_second;
  double f32_lanes;  ///< multiply-adds
  double f64_lanes;
  double f16_matrix_products;  ///< multiply-adds into f32, by its best matrix unit
  double shared_bytes;
};

/// What no datasheet says. benchmarks/machine fits these to timings.
struct Fit {
  double sustained_clock_share;       ///< of the boosted clock, under load
  double memory_share;                ///< of the datasheet's bandwidth, that a copy reaches
  double warp_mma_share;              ///< of the matrix rate, that one warp's instructions reach
  double cache_bytes_per_clock;       ///< from L2, for each multiprocessor
  double processor_bytes_per_clock;   ///< the most that a multiprocessor's loads draw from memory
  double cache_bytes;                 ///< of L2, in which a multiprocessor finds again what it has loaded
  double row_start_bytes;             ///< that memory could move in the time that it loses on each contiguous run
  double busy_cache_bytes_per_clock;  ///< from L2 for each multiprocessor, while all of them draw on it
  double memory_latency_clocks;       ///< under load
  double ring_refill_clocks;          ///< from when a stage is released until the producer has filled it again
  double stages_held_by_consumer;
  double trip_clocks;             ///< of barriers and addresses, in each trip of a loop that loads
  double chained_trip_clocks;     ///< more, where one asynchronous product waits for another
  double handover_clocks;         ///< more, where warps that feed their own products take each stage from a producer
  double link_clocks;             ///< from the start of a warp's product until another can take its result
  double exchange_clocks;         ///< to reduce rows, or make an operand of them, where several warps share each
  double skinny_trip_clocks;      ///< from one product through the softmax to the next, with few rows
  double chain_operations;        ///< of each thread, that the wait between two products is worth with no producer
  double cluster_sum_operations;  ///< for a barrier, and two reductions across the block
  double least_multicast_sums;    ///< Smaller tiles lose by it.
  double launch_clocks;
  double cluster_launch_clocks;  ///< more, with clusters
  double block_start_clocks;     ///< for a multiprocessor to start one block, however small
  double split_k_clocks;         ///< to drain the partial sums, launch again and read them back
  double look_back_clocks;       ///< for the ticket, the slowest of the earlier tiles, and each level
  double polling_clocks;         ///< more, for each block of a multiprocessor that waits too
  double totals_in_one_poll;     ///< words of a tile's totals, which cost as much as one more block that polls
  double prefetched_share;       ///< of that wait, when tiles come from L2
  double partial_sum_slowdown;   ///< of reading them back, against the cache's rate
  /// Of a split recurrence's time, that the launch before it takes, with most of the loads but less arithmetic.
  double seeding_share;
  double seeding_share_of_products;
  // Factors on the time of products, when the threads that multiply must also wait for operands and for one another:
  double unpipelined_stall;
  double asynchronous_mma_stall;
  double lone_block_stall;
  double lone_chain_stall;  ///< in its place, for products that feed one another
  double lagging_stall;     ///< in its place, for a block that keeps its units busy
  double own_loads_stall;   ///< where a producer cannot bring a tile, so that consumers wait for memory in each trip
  double two_stage_stall;
  double few_warps_stall;
  double lookahead_share;              ///< of the other arithmetic, that products which look ahead leave exposed
  double spilled_registers_to_double;  ///< the time
};

/// A field of `Fit`, for the program that fits them.
struct FitField {
  std::string_view name;
  double Fit::* member;
  double lowest;
  double highest;
};
std::span<const FitField> fit_fields();

struct Machine {
  std::string_view family;
  Datasheet datasheet;
  Fit fit;
  int shared_bytes_per_processor = 0;  ///< of the card that runs the code, which may be newer than the target

  double clocks_per_second() const { return datasheet.clock_mhz * 1e6 * fit.sustained_clock_share; }
  /// For each multiprocessor.
  double memory_bytes_per_clock() const {
    const double all = datasheet.memory_gb_per_second * 1e9 * fit.memory_share / clocks_per_second();
    return std::min(all / datasheet.processors, fit.processor_bytes_per_clock);
  }
};

/// What a live device says of itself; 0 where it does not say.
struct DeviceRates {
  int processors = 0;
  double clock_mhz = 0;
  double memory_gb_per_second = 0;
  int version = 0;  ///< as `Target::version`. It is above the target's where the device runs PTX for an older card.
};

/// The row of the device's family, or else of the target's, with the device's own rates in place of the datasheet's.
Machine machine_for(const Target& target, const DeviceRates& device = {});

}  // namespace kiln::gpu
