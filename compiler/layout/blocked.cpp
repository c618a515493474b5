#include "compiler/layout/blocked.h"

#include <algorithm>

#include "compiler/layout/bit_pool.h"

namespace kiln::layout {
namespace {

constexpr int kCacheLineLaneBits = 3;  // eight vectors of 16 bytes

}  // namespace

Layout blocked(const Shape& shape, Threads threads, const BlockedRequest& request) {
  const Numbering numbering(shape);
  const Element all = numbering.mask();
  const Element fast = shape.empty() ? 0 : numbering.mask(request.fast_axis);
  Element independent = all;
  for (int axis = 0; axis < numbering.rank(); ++axis) {
    if ((request.combined_axes >> axis & 1) != 0) independent &= ~numbering.mask(axis);
  }

  Layout layout;
  BitPool pool(all);
  const int register_bits = numbering.bits() - threads.lane_bits - threads.warp_bits;
  pool.take_lowest(layout.registers, std::min(request.vector_bits, register_bits), fast);
  if (request.fast_lane_bits >= 0) {
    const int lane_bits = std::min(request.fast_lane_bits, threads.lane_bits);
    pool.take_lowest(layout.registers, std::min(std::popcount(fast) - lane_bits, register_bits), fast);
    pool.take_lowest(layout.lanes, lane_bits, fast);
  } else {
    pool.take_lowest(layout.lanes,
                     (fast & independent) != 0 ? threads.lane_bits : std::min(threads.lane_bits, kCacheLineLaneBits),
                     fast);
  }

  // Crossing warps costs a barrier and crossing lanes only a shuffle, so warps get the independent bits first.
  const int spare_bits = pool.left(all) - (threads.lane_bits - static_cast<int>(layout.lanes.size()));
  const int warp_bits = std::min(threads.warp_bits, spare_bits);
  pool.take_highest(layout.warps, warp_bits, independent);
  pool.take_lowest(layout.lanes, threads.lane_bits, independent);
  pool.take_lowest(layout.lanes, threads.lane_bits, fast);
  pool.take_lowest(layout.lanes, threads.lane_bits, all);
  pool.take_highest(layout.warps, warp_bits, all);
  std::ranges::sort(layout.warps);
  pool.take_lowest(layout.registers, numbering.bits(), all);
  layout.lanes.resize(threads.lane_bits);
  layout.warps.resize(threads.warp_bits);
  return layout;
}

}  // namespace kiln::layout
