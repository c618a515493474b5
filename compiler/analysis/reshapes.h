#pragma once

#include <numeric>
#include <optional>

#include "compiler/ir/ir.h"

namespace kiln {

/// Whether the op only repeats or reorders the elements of one tile.
inline bool is_view(const ir::Op& op) { return op.is<ir::Broadcast>() || op.is<ir::Reshape>() || op.is<ir::Permute>(); }

/// The distance between neighbours along an axis, in row-major order.
inline std::int64_t stride_of(const ir::Shape& shape, int axis) {
  return std::accumulate(shape.begin() + (axis + 1), shape.end(), std::int64_t{1}, std::multiplies());
}

/// The axis of `to` that is `axis` of `from`, if a reshape between the two leaves it whole.
inline std::optional<int> axis_after_reshape(const ir::Shape& from, int axis, const ir::Shape& to) {
  std::int64_t before = 1;
  for (int earlier = 0; earlier < axis; ++earlier) before *= from[earlier];
  for (int candidate = 0; candidate < std::ssize(to); before /= to[candidate++]) {
    if (before == 1 && to[candidate] == from[axis]) return candidate;
    if (before % to[candidate] != 0) break;
  }
  return std::nullopt;
}

/// The axes of the permutation that undoes this one.
inline std::vector<int> inverse_of(const ir::Permute& permute) {
  std::vector<int> inverse(permute.axes.size());
  for (int axis = 0; axis < std::ssize(inverse); ++axis) inverse[permute.axes[axis]] = axis;
  return inverse;
}

}  // namespace kiln
