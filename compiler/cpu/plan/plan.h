#pragma once

// How the CPU holds and walks each tile. A tile is either stored in its thread's working memory by a loop nest of its
// own, or fused: worked out a vector at a time inside the one nest that reads it.

#include <optional>
#include <vector>

#include "compiler/analysis/use_def.h"
#include "compiler/passes/host_plan.h"

namespace kiln::cpu {

/// In place of an axis: a nest that takes one element at a time, or a tile that has only one.
inline constexpr int kNoAxis = -1;

struct TilePlan {
  std::vector<int> dimensions;  ///< by axis; see `find_dimensions`
  int walk_axis = kNoAxis;      ///< Nests that work on tiles like this one take vectors along it.
  int lane_axis = kNoAxis;      ///< The tile is contiguous along it. Only tensors and reshapes make the two differ.

  bool fused = false;
  int work = 1;                       ///< about how many instructions it takes to work out one vector
  std::vector<int> transposed;        ///< other axes along which it is read, each of which gets a copy
  std::optional<ir::Value> built_in;  ///< a later tile that takes over this one's memory
  /// The last op of its region that may read the tile's memory, by position; past them all if the region yields it.
  std::size_t last_reader = 0;

  /// The same for reading one.
  int weight() const { return fused ? work : 1; }
};

/// One axis of a store, which touches nothing past the end of its span.
struct StoredSpan {
  const ir::Op* store = nullptr;
  int tensor_axis = 0;
};

struct Plan {
  const ir::Kernel& kernel;
  ir::UseDef defs;
  const std::vector<TensorPlace>& tensors;
  int lanes = 1;
  std::vector<TilePlan> tiles;  ///< by value, scalars included
  /// By dimension. Where this is not empty, positions past all of these spans change no result.
  std::vector<std::vector<StoredSpan>> limits;

  TilePlan& operator[](ir::Value value) { return tiles[ir::index_of(value)]; }
  const TilePlan& operator[](ir::Value value) const { return tiles[ir::index_of(value)]; }
  const ir::Shape& shape_of(ir::Value value) const { return kernel.type_of(value).shape; }
};

/// `lanes` is the width of the machine's vectors. The plan refers to `kernel` and `tensors`.
Plan make_plan(const ir::Kernel& kernel, const std::vector<TensorPlace>& tensors, int lanes);

// The steps of `make_plan`, in order.

/// Groups the axes of all tiles into dimensions: two axes are in one if some op walks them in step.
void find_dimensions(Plan& plan);
/// Finds the dimensions whose ragged ends need no work.
void find_limits(Plan& plan);
/// Ranks the dimensions by what it would cost to take vectors along them, and gives each tile its best.
void choose_lanes(Plan& plan);
void choose_fusion(Plan& plan);
void find_lifetimes(Plan& plan);

}  // namespace kiln::cpu
