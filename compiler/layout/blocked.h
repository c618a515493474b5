#pragma once

#include "compiler/layout/layout.h"

namespace kiln::layout {

/// The size of a block, as numbers of bits.
struct Threads {
  int lane_bits = 5;
  int warp_bits = 2;

  int count() const { return 1 << (lane_bits + warp_bits); }
};

struct BlockedRequest {
  int fast_axis = 0;                ///< the one that is contiguous in memory
  int vector_bits = 0;              ///< of the elements that one access can move
  std::uint32_t combined_axes = 0;  ///< a mask of those that are reduced or scanned, and so best kept in few threads
  int fast_lane_bits = -1;          ///< lanes along the fast axis, if the caller insists
};

/// A layout for memory and arithmetic: a vector in each thread, neighbouring lanes on neighbouring vectors, and each
/// warp on its own part of the tile.
Layout blocked(const Shape& shape, Threads threads, const BlockedRequest& request);

}  // namespace kiln::layout
