#pragma once

// The updates of one tensor that `gather_stencils` rewrites.

#include <map>
#include <optional>
#include <vector>

#include "compiler/gradient/analysis/places.h"

namespace kiln::gradient {

/// An index whose tiles run along one axis of the tensor. Its *position* is `index * width + lane`.
struct Sweep {
  Index index;
  int axis = 0;
  int width = 1;
};

/// Where a sweep's lanes lie in a tile: the distance between two of them in row-major order, or 0 if it has none.
using Lanes = std::vector<std::int64_t>;

struct Stencil {
  /// An update of the elements at `position + offset`.
  struct Tap {
    const Op* update = nullptr;
    std::vector<Polynomial> offsets;  ///< by sweep
    std::vector<const Op*> slice;     ///< what depends on the position, and is worked out again at another
    Values saved;                     ///< what it loads from tables
  };

  std::vector<Sweep> sweeps;
  std::vector<Tap> taps;
  std::map<Value, Lanes> saved;  ///< what is loaded at another position, from a table that the old `parallel` fills
  bool is_apart = false;         ///< It takes a `parallel` of its own, for those tables or to reach all of the tensor.
};

/// Of the updates of one tensor in one `parallel`. Nothing unless they differ by shifts, and their values at a position
/// do not depend on where its tile starts.
std::optional<Stencil> plan_stencil(const Places& places, const std::vector<const Op*>& updates);

/// How many positions a sweep has at least.
Polynomial length_of(const Places& places, const Sweep& sweep);

/// The same elements in a shape that has an axis for each sweep's lanes.
Shape with_lanes_apart(const Shape& shape, const Lanes& lanes, const std::vector<Sweep>& sweeps);

}  // namespace kiln::gradient
