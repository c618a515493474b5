#pragma once

// Every decision about one `parallel` block that is made before any code is emitted.

#include <unordered_map>
#include <unordered_set>

#include "compiler/gpu/plan/analysis.h"
#include "compiler/gpu/units/dot_plan.h"
#include "compiler/layout/shared_layout.h"
#include "compiler/passes/strip_mine.h"
#include "compiler/schedule.h"

namespace kiln::gpu {

/// 32 elements in each of 256 threads leave room for several tiles in registers.
inline constexpr StripMineLimits kStripMineLimits{.largest = 8192, .step = 2048};

/// The two axes of a tile that TMA moves. All others have extent 1, and `outer` may be missing.
struct BoxAxes {
  int inner = 0;
  std::optional<int> outer;
};

/// A load that runs ahead of its loop, into a ring of buffers in shared memory.
struct PipelinedLoad {
  const ir::Op* load = nullptr;
  layout::SharedLayout layout;
  int offset = 0;  ///< within a stage

  // For TMA, which copies `boxes.size()` boxes of `box_width` by `box_rows`.
  BoxAxes axes;
  int box_width = 0;
  int box_rows = 0;
  std::vector<layout::Element> boxes;  ///< their corners
  bool multicast = false;              ///< Each block of the cluster copies its share of the boxes to all of them.

  /// Where a box starts, before TMA swizzles it.
  std::uint32_t box_offset(layout::Element box) const {
    return layout::swizzle(layout.offset(box), box_width * layout.element_bytes);
  }
};

/// A loop, split into a load slice and a compute slice that a ring joins.
struct Pipeline {
  std::vector<PipelinedLoad> streams;
  std::unordered_set<const ir::Op*> slice;  ///< the ops of the loop that the streams' subscripts need
  int stage_bytes = 0;
  bool by_producer = false;  ///< A warp of its own runs the slice, with TMA.
};

/// Loads that are brought into L2 for the next trip of a loop or, by a block that looks back, for a later block.
struct Prefetches {
  std::vector<const ir::Op*> loads;
  std::unordered_set<const ir::Op*> slice;  ///< the ops that their subscripts need, and the loops that they are in
};

struct BlockPlan {
  const ir::Op* block = nullptr;
  BlockSchedule schedule;
  layout::Threads threads;
  bool has_across = false;

  std::unordered_map<const ir::Op*, DotPlan> dots;
  int constant_operand_bytes = 0;  ///< of the operands that wait in shared memory throughout a loop

  std::unordered_map<const ir::Op*, Pipeline> pipelines;  ///< by loop
  std::unordered_set<ir::Value> streamed;
  std::unordered_map<const ir::Op*, Prefetches> prefetches;  ///< by loop, or by the block itself
  std::unordered_set<const ir::Op*> producer_ops;            ///< empty if there is no producer
  std::optional<int> cluster_dimension;                      ///< Neighbours along it form a cluster.

  /// Cheap tiles that depend on no memory. Each use works them out afresh, in its own layout.
  std::unordered_set<ir::Value> rematerialized;
  std::unordered_map<ir::Value, layout::Layout> layouts;         ///< of the other tiles that are not views
  std::unordered_map<const ir::Op*, layout::Layout> op_layouts;  ///< in which each op reads its tiles
  struct SharedCopy {
    layout::Layout layout;  ///< of the threads that write it
    layout::SharedLayout shared;
  };
  /// Tiles that are written to shared memory where they are defined, for a product or a rolled loop to read.
  std::unordered_map<ir::Value, SharedCopy> staged;

  /// Whether the tiles of an `across` chain go to separate blocks.
  bool looks_back() const { return !schedule.carry_across && has_across; }
  bool uses_wgmma() const {
    return std::ranges::any_of(dots, [](const auto& entry) { return entry.second.kind == DotPlan::Kind::WarpGroup; });
  }
};

/// Begins a plan, with an instruction and an accumulator layout for each product.
BlockPlan plan_dots(const Analysis& analysis, const ir::Op& block, const BlockSchedule& schedule, const Target& target);

/// Finds the loops whose loads can run ahead, and how. Comes after `plan_dots`.
void plan_pipelines(const Analysis& analysis, const Target& target, BlockPlan& plan);

/// Gives each tile a layout: products choose first, then the largest tiles. Comes after `plan_pipelines`.
void plan_layouts(const Analysis& analysis, BlockPlan& plan);

/// The axes for TMA, if it can do this load or store.
std::optional<BoxAxes> box_axes(const Analysis& analysis, const ir::Op& op);
/// Why it cannot, if so.
std::optional<std::string_view> obstacle_to_tma(const Analysis& analysis, const ir::Op& op);
/// Why a load cannot start before the earlier trips of `loop` have ended, if it cannot.
std::optional<std::string_view> obstacle_to_running_ahead(const Analysis& analysis, const ir::Op& load,
                                                          const ir::Op& loop);

/// The layout that suits the memory that a load or a store touches.
layout::Layout coalesced_layout(const Analysis& analysis, const ir::Op& op, layout::Threads threads);
/// `wanted` if the access is efficient in it, or else the coalesced layout.
layout::Layout access_layout(const Analysis& analysis, const ir::Op& op, const layout::Layout& wanted);

}  // namespace kiln::gpu
