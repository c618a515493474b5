#pragma once

// Backward slices, by which a pass works out a load's subscripts for another trip or another tile.

#include "compiler/gpu/block_ir/builder.h"

namespace kiln::gpu::block {

/// Appends copies of the ops of `region` that the subscripts of `loads` need. `renaming` says what stands for the
/// region's parameters. A loop inside stands for its first trip.
void clone_subscripts(Builder& b, const Region& region, const std::vector<const Op*>& loads, Renaming& renaming);

/// The same, and then a `Prefetch` of each load of `region` that comes from one of tile IR's `loads`.
void prefetch_loads(Builder& b, const Region& region, const std::vector<const ir::Op*>& loads, Renaming renaming);

/// The op, directly in `region` or in its loops, that gives `value`.
const Op& find_definition(const Region& region, Value value);

}  // namespace kiln::gpu::block
