#pragma once

// The order in which a reduction or a scan goes through the bits of its axis, given where a layout puts them.

#include <optional>

#include "compiler/layout/layout.h"

namespace kiln::layout {

/// Bits of an axis that lie side by side in one level of the hardware.
struct Run {
  enum class Level : std::uint8_t { Registers, Lanes, Warps };
  Level level = Level::Registers;
  std::vector<Element> bits;
  int first_lane_bit = 0;

  Element mask() const { return span_of(bits); }
  int length() const { return 1 << bits.size(); }
};

Run lowest_run(const Layout& layout, Element axis);

struct ReductionStep {
  std::optional<Layout> dealt_out;  ///< to which the partial results move first, through shared memory
  Run run;                          ///< that is then folded
};

struct Reduction {
  std::vector<ReductionStep> steps;
  Layout result;
};

/// An operator that does not commute goes from the lowest bit up. One that does takes the cheapest first.
Reduction plan_reduction(Layout layout, Element axis, bool commutes);

}  // namespace kiln::layout
