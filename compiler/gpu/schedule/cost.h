#pragma once

#include "compiler/gpu/plan/plan.h"
#include "compiler/gpu/schedule/demands.h"
#include "compiler/gpu/schedule/machine.h"
#include "compiler/gpu/schedule/workload.h"

namespace kiln::gpu {

/// Blocks on a multiprocessor, of the launch that seeds a recurrence whose own blocks are heavy.
inline constexpr int kSeedingResident = 4;

/// A plan's time as a function of its workload. It needs neither the plan nor IR once it is made.
class CostModel {
 public:
  /// It refers to `machine`.
  CostModel(const Plan& plan, const Demands& demands, const Target& target, const Machine& machine);

  /// In how many launches, and how, a loop is shared out.
  struct Split {
    int parts = 1;
    int reductions = 0;        ///< each of which takes another launch
    int passes = 0;            ///< loops in turn, with no products
    double partial_bytes = 0;  ///< that each part hands on
    bool is_seeded = false;    ///< An earlier launch finds the state from which each part starts.
    double seeding_share = 1;  ///< as in `SplitLoops`
    bool is_decoding = false;  ///< as `SplitLoops::has_skinny_softmax`
    bool in_cluster = false;
    bool only_last_wave = false;
  };

  /// A workload with no products is that of one part. Infinite for a last wave that would not be split.
  double seconds(const Workload& work, Split split, int processors) const;
  /// That the device runs at once.
  int slots(int processors) const { return resident_ * processors; }
  /// A quick lower bound, however it is split.
  double least_seconds(const Workload& work, int processors) const;

 private:
  struct Block;

  struct Product {
    double arithmetic = 0;  // by all threads together
    double exchange = 0;    // of its operand between warps
    double wait = 0;        // for the product before it
  };

  double total(double Product::* clocks, const Workload& work) const;
  double block_busy(const Block& block) const;
  double block_latency(const Block& block, double busy, double memory) const;
  double launch(const Block& block, double blocks, double footprint_bytes, int processors) const;
  double split_launches(Block whole, double tiles, const Split& split, double footprint_bytes, int processors) const;
  void reuse_rows(Block& block, double blocks_of_processor, int passes) const;
  double seeding(const Block& block, double blocks, const Split& split, double footprint_bytes, int processors) const;
  double with_last_wave(const Workload& work, const Block& block, Split split, int processors) const;

  // All times are in clocks.
  const Machine* machine_;
  std::vector<Product> products_;
  double row_reduction_clocks_ = 0;
  double slowdown_ = 1;    // by spills and stalls
  double own_share_ = 1;   // of the loaded bytes, that no other block multicasts
  double short_rows_ = 1;  // a factor on the loaded bytes
  double wait_in_each_trip_ = 0;
  double wait_for_chain_ = 0;
  double lone_slowdown_ = 1;  // of one iteration, on the few lanes that it has
  double trip_clocks_ = 0;
  int resident_ = 1;  // iterations
  int packed_ = 1;
  int cluster_ = 1;
  std::optional<int> cluster_dimension_;
  std::optional<int> chain_dimension_;  // if a chain is a loop
  bool has_producer_ = false;
  bool looks_ahead_ = false;
  bool looks_back_ = false;
  bool runs_ahead_ = false;
  bool has_ring_along_chain_ = false;  // Only its first iteration waits for memory.
};

}  // namespace kiln::gpu
