#pragma once

// Turns one `parallel` block and its plan into a function. The parts of this class are in the files beside it:
//   values.cpp        where each value is, and reading it in any layout
//   ops.cpp           elementwise ops, odd shapes, branches and reports
//   memory.cpp        loads, stores and atomics
//   products.cpp      dot
//   collectives.cpp   reduce and scan
//   loops.cpp         loops, and pipelines that the block's own threads fill
//   producer.cpp      pipelines that a producer warp fills
//   tensor_maps.cpp   addressing for TMA, and stores by it
//   grid.cpp          which block runs which iteration

#include <functional>
#include <map>

#include "compiler/gpu/lower/emit/collective.h"
#include "compiler/gpu/lower/emit/global_memory.h"
#include "compiler/gpu/plan/block_plan.h"
#include "compiler/gpu/units/mma.h"

namespace kiln::gpu {

class Lowering {
 public:
  /// Adds to the launch plan of `analysis` whatever must come before the launch, and fills in `function` and `step`.
  Lowering(Analysis& analysis, const BlockPlan& plan, const Target& target, Function& function, LaunchStep& step);

  /// The result knows the shared memory that the function asks for.
  const Emitter& run();

 private:
  using Variables = std::vector<Builder::Variable>;

  // values.cpp
  Reg host(Expr expr);
  Reg scalar(ir::Value value);
  RegisterTile read(ir::Value value, const Layout& layout);
  RegisterTile read_afresh(ir::Value value, const Layout& layout);
  /// In whatever layout is cheapest.
  RegisterTile read_anyhow(ir::Value value);
  std::optional<SharedTile> shared_form(ir::Value value);
  Layout home_of(ir::Value value) const;
  void define(ir::Value value, Reg reg) { scalars_[value] = reg; }
  void define(ir::Value value, RegisterTile tile);
  /// The registers of several values, one after another, each in the layout of its counterpart in `homes`.
  Regs flatten(std::span<const ir::Value> values, std::span<const ir::Value> homes);
  void define_all(std::span<const ir::Value> values, const Regs& flat);
  Reg is_in_shape(const ir::Shape& shape, const Layout& layout, int reg);

  // ops.cpp
  void lower_ops(const ir::Region& region);
  /// Only the ops in `slice`. A loop there stands for its first trip.
  void lower_slice(const ir::Region& region, const std::unordered_set<const ir::Op*>& slice);
  void lower(const ir::Op& op);
  RegisterTile compute(const ir::Op& op, const Layout& layout);
  /// Element c of the result, of `shape`, is element c + `shift` of `source`, where there is one.
  Regs read_shifted(ir::Value source, const ir::Shape& shape, const Layout& layout, const std::vector<int>& shift);
  void lower_reshape(const ir::Op& op);
  void lower_insert(const ir::Op& op);
  void lower_if(const ir::Op& op);
  void lower_print(const ir::Op& op);
  void lower_assert(const ir::Op& op);

  // memory.cpp
  TensorWindow window(const ir::Op& op, const Layout& layout);
  void order_access(const ir::Op& op);
  void prefetch_loads(const ir::Op& loop_or_block);
  void lower_load(const ir::Op& op);
  void lower_store(const ir::Op& op);

  // products.cpp
  void stage_if_planned(ir::Value value);
  SharedTile stage(ir::Value value, const BlockPlan::SharedCopy& staging);
  /// Makes this thread's writes to shared memory visible to wgmma, after the next barrier.
  void publish_to_wgmma();
  DotSource dot_source(ir::Value value, const DotPlan& plan, const DotOperand& operand);
  /// The product that accumulates into the loop's carried value `carried`, if it may still run when a trip ends.
  const ir::Op* overlapping_product(const ir::Op& loop, std::size_t carried);
  void lower_dot(const ir::Op& op);
  /// Waits for the running products that `op` cannot go ahead of.
  void finish_products_before(const ir::Op& op);
  /// Waits for those that the ops of `region` started.
  void finish_products_of(const ir::Region& region);
  void finish_oldest_products(std::size_t count);
  void keep_wait_in_place(const ir::Op& dot);

  // collectives.cpp
  Monoid monoid_of(const ir::Op& op);
  PartialTile read_partials(const Monoid& monoid, std::span<const ir::Value> values, const Layout& layout);
  void define_partials(std::span<const ir::Value> values, const PartialTile& tile);
  void lower_reduce(const ir::Op& op);
  void lower_scan(const ir::Op& op);
  Layout totals_layout(const ir::Op& scan) const;
  PartialTile before_in_chain(const ir::Op& scan, const Monoid& monoid, PartialTile totals, const PartialTile& init);

  // loops.cpp
  /// Wraps a loop's trips: `trip` runs around each body, and `after` once.
  struct LoopHooks {
    std::function<void(Reg index, const std::function<void()>& body)> trip;
    std::function<void()> after;
  };
  void lower_for(const ir::Op& op);
  /// If the trips put the carried value together part by part, makes room for it in shared memory.
  bool begin_collecting(const ir::Op& loop, std::size_t carried);
  SharedTile moving_part(const ir::Op& op, const ir::Shape& part);
  void lower_moving(const ir::Op& op);
  LoopHooks copy_ring(const ir::Op& loop, const Pipeline& pipeline);
  std::function<void()> start_copies(const ir::Op& loop, const Pipeline& pipeline, Reg index, int buffer, Reg address);
  SharedTile stream_tile(const PipelinedLoad& stream, int buffer, Reg stage_address);

  // producer.cpp
  struct Ring {
    const ir::Op* loop = nullptr;
    int buffer = 0;
    Reg data{};
    Reg full{};   // the first of the barriers that say that a stage has arrived
    Reg empty{};  // and that it may be overwritten
    Builder::Variable stage{};
    Builder::Variable parity{};
  };
  void set_up_rings();
  Ring& ring_of(const ir::Op& loop);
  void advance(const Ring& ring);
  void await_stage(const Ring& ring);
  void produce(const ir::Region& region);
  void produce_stage(const ir::Op& loop);
  Reg is_seldom_read(const ir::Op& load);
  LoopHooks consumer_ring(const ir::Op& loop, const Pipeline& pipeline, int overlapping_products);

  // tensor_maps.cpp
  int add_tensor_map(const ir::Op& op, const BoxAxes& axes, int width, int rows);
  Regs box_coordinates(const ir::Op& op, const BoxAxes& axes, Reg column, Reg row);
  /// Gives false, having done nothing, if the store or its layout does not suit TMA.
  bool store_by_tma(const ir::Op& op, const Layout& layout);
  Reg is_clipped_by_tensor_alone(const ir::Op& store);
  void send_pieces(const ir::Op& op, const BoxAxes& axes, const RegisterTile& tile, int width, int rows);

  // grid.cpp
  void plan_grid();
  Reg take_ticket(Reg block);
  Regs split_iteration(Reg iteration);
  void run_iteration(Reg iteration, const std::function<void()>& body);
  void run_if_any(Reg iteration, const std::function<void()>& body);
  void run_chain(int dimension, const std::function<void()>& body);
  void prefetch_tensor_maps();
  void run_specialised();
  Reg cluster_rank();

  Analysis& analysis_;
  const BlockPlan& plan_;
  Function& function_;
  LaunchStep& step_;
  Emitter e_;

  struct Reading {
    int scope = 0;
    RegisterTile tile;
  };
  std::unordered_map<Expr, Reg> parameters_;
  std::unordered_map<ir::Value, Reg> scalars_;
  std::unordered_map<ir::Value, RegisterTile> tiles_;
  std::unordered_map<ir::Value, SharedTile> shared_;
  std::unordered_map<ir::Value, std::vector<Reading>> readings_;

  // A wgmma that has started. Nothing waits for it until its result is needed.
  struct InFlightMma {
    const ir::Op* dot = nullptr;
    Variables sums;  // none if a later product has taken them over
    std::vector<int> buffers;
    bool is_overlapped = false;  // Arithmetic on tiles has gone ahead of it.
  };
  std::vector<InFlightMma> running_;  // oldest first

  std::unordered_map<const ir::Op*, InFlightMma> overlapping_;  // the products that overlap trips
  std::unordered_map<const ir::Op*, Variables> carries_;        // of `across` scans that run as a loop
  std::vector<const ir::Op*> across_scans_;
  std::vector<Ring> rings_;
  bool stores_by_tma_ = false;
  int store_sites_ = 0;

  std::vector<Expr> grid_counts_;  // by dimension: a cluster, or a chain that runs as a loop, counts once
  Expr iterations_ = 0;
  Regs places_;    // by dimension: how many iterations start before this one
  Reg is_active_;  // false in a block that only keeps its cluster company
};

}  // namespace kiln::gpu
