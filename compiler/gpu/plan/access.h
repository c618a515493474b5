#pragma once

// How a load or a store best meets memory: coalesced layouts, and what a copy engine can do for it.

#include "compiler/gpu/plan/analysis.h"
#include "compiler/gpu/units/copy_engines.h"
#include "compiler/layout/blocked.h"

namespace kiln::gpu {

/// Why TMA cannot do this load or store, if it cannot.
std::optional<std::string_view> obstacle_to_tma(const Analysis& analysis, const ir::Op& op);
/// The tensor's axes along which a span may end before the tensor does.
std::vector<int> axes_that_may_end_early(const Analysis& analysis, const ir::Op& load);
/// Boxes with only their axes set, if it can.
std::optional<Boxes> box_axes(const Analysis& analysis, const ir::Op& op);
/// The boxes in which each warp can store its part of a tile that lies in `layout`, if there are any.
std::optional<Boxes> store_boxes(const Analysis& analysis, const CopyEngine& engine, const ir::Op& store,
                                 const layout::Layout& layout);

/// The layout that suits the memory that a load or a store touches.
layout::Layout coalesced_layout(const Analysis& analysis, const ir::Op& op, layout::Threads threads);
/// Whether it loads narrow elements of rows so short that each is best realigned in one thread.
bool loads_records(const Analysis& analysis, const ir::Op& op);
/// `wanted` if the access is efficient in it, or else the coalesced layout.
layout::Layout access_layout(const Analysis& analysis, const ir::Op& op, const layout::Layout& wanted);
/// The most neighbouring elements that a thread holds in `layout`, and that are known to be aligned in memory.
int aligned_vector_width(const Analysis& analysis, const ir::Op& op, const layout::Layout& layout);

}  // namespace kiln::gpu
