#include "compiler/layout/folds.h"

#include "compiler/layout/bit_pool.h"

namespace kiln::layout {
namespace {

// Folding lanes and then warps gives every thread every result, after a shuffle of each for each lane bit. With many
// results in a thread, it costs less to deal them out, so that each is added up by one thread or a few.
bool is_worth_dealing_out(const Layout& layout, Element axis) {
  constexpr int kFewestResults = 8;
  return (axis & span_of(layout.registers)) == 0 && (axis & span_of(layout.warps)) != 0 && std::popcount(axis) > 1 &&
         layout.register_count() >= kFewestResults;
}

Layout dealt_out(const Layout& layout, Element axis) {
  const auto warp_bits = static_cast<int>(layout.warps.size());
  const auto lane_bits = static_cast<int>(layout.lanes.size());
  Layout result{.origin = layout.origin};
  BitPool pool(layout.covered());
  pool.take_highest(result.warps, warp_bits, ~axis);
  pool.take_lowest(result.lanes, lane_bits, ~axis);
  pool.take_lowest(result.lanes, lane_bits, axis);
  pool.take_lowest(result.registers, std::popcount(layout.covered()), layout.covered());
  result.warps.resize(warp_bits);
  result.lanes.resize(lane_bits);
  return result;
}

}  // namespace

Run lowest_run(const Layout& layout, Element axis) {
  Run run;
  for (const Element bit : bits_of(axis)) {
    const int lane_bit = position_of(layout.lanes, bit);
    const Run::Level level = lane_bit >= 0                         ? Run::Level::Lanes
                             : position_of(layout.warps, bit) >= 0 ? Run::Level::Warps
                                                                   : Run::Level::Registers;
    if (run.bits.empty()) run = {level, {}, lane_bit};
    if (level != run.level || (lane_bit >= 0 && lane_bit != run.first_lane_bit + std::ssize(run.bits))) break;
    run.bits.push_back(bit);
  }
  return run;
}

Reduction plan_reduction(Layout layout, Element axis, bool commutes) {
  Reduction reduction;
  while (axis != 0) {
    ReductionStep& step = reduction.steps.emplace_back();
    if (commutes && is_worth_dealing_out(layout, axis)) step.dealt_out = layout = dealt_out(layout, axis);
    Element next = axis;
    for (const auto* cheaper : {&layout.lanes, &layout.registers}) {
      if (commutes && (axis & span_of(*cheaper)) != 0) next = axis & span_of(*cheaper);
    }
    step.run = lowest_run(layout, next);
    layout = distinct(layout, step.run.mask());
    axis &= ~step.run.mask();
  }
  reduction.result = std::move(layout);
  return reduction;
}

}  // namespace kiln::layout
