#pragma once

// Whatever brings tiles from global memory into shared memory, as data.

#include <optional>
#include <string_view>
#include <vector>

#include "compiler/layout/blocked.h"
#include "compiler/layout/shared_layout.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

struct CopyEngine {
  std::string_view name;
  Features features = 0;
  int most_stages = 2;           ///< that are worth trying in a ring that it fills
  bool is_asynchronous = false;  ///< Otherwise a tile waits in registers on its way.
  int least_bytes = 0;           ///< of one thread's copy

  /// One thread starts the copy of a whole box of a tensor, and an mbarrier says when it has arrived.
  bool is_bulk = false;
  int most_box_rows = 0;
  int store_piece_bytes = 0;  ///< of each of the two buffers through which a warp stores
};

/// A producer is one warp group, since registers change hands only between whole ones.
inline constexpr layout::Threads kProducerThreads{.lane_bits = 5, .warp_bits = 2};

/// The best engine that every thread drives for its own elements. There is always one.
const CopyEngine& thread_engine(const Target& target);
/// Null if the target has none.
const CopyEngine* bulk_engine(const Target& target);

/// How a bulk engine cuts up a tile. A box has extent 1 along all its axes but these two.
struct Boxes {
  int inner_axis = 0;
  std::optional<int> outer_axis;
  int width = 0;
  int rows = 0;
  std::vector<layout::Element> corners;  ///< of a load's boxes
  bool multicast = false;                ///< Each block of the cluster copies its share of the boxes to all of them.

  /// Where a box starts in `shared`, before the engine swizzles it.
  std::uint32_t offset(const layout::SharedLayout& shared, layout::Element corner) const {
    return layout::swizzle(shared.offset(corner), width * shared.element_bytes);
  }
};

}  // namespace kiln::gpu
