#pragma once

#include "compiler/gpu/plan/plan.h"

namespace kiln::gpu::block {

struct LayoutChoice {
  struct SharedCopy {
    layout::Layout writer;  ///< of the threads that store it
    layout::SharedLayout shared;
  };

  /// Cheap tiles that depend on no memory. Each use works them out afresh, in its own layout.
  std::unordered_set<ir::Value> rematerialized;
  std::unordered_map<ir::Value, layout::Layout> layouts;         ///< of the other tiles that are not views
  std::unordered_map<const ir::Op*, layout::Layout> op_layouts;  ///< in which each op reads its tiles
  /// Tiles that are written to shared memory where they are defined, for a product or a strip-mined loop to read.
  std::unordered_map<ir::Value, SharedCopy> shared_copies;
};

/// Products choose first, then the largest tiles.
LayoutChoice choose_layouts(const Analysis& analysis, const Plan& plan);

}  // namespace kiln::gpu::block
