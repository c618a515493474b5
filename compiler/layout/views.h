#pragma once

// The shape operations that only rearrange the bits of an element's number.

#include <optional>

#include "compiler/layout/layout.h"

namespace kiln::layout {

/// `source` is a scalar's shape or has the rank of `result`. An axis that is shorter in the source wraps around.
View broadcast_view(const Shape& source, const Shape& result);

View permute_view(const Shape& source, const std::vector<int>& axes);

/// None if padding lies between the elements differently in the two shapes.
std::optional<View> reshape_view(const Shape& source, const Shape& result);

/// None unless each offset is a multiple of the padded extent.
std::optional<View> slice_view(const Shape& source, const Shape& result, const std::vector<int>& offsets);

/// Position 0 along `axis`, with that axis dropped.
View drop_axis_view(const Shape& source, int axis);

}  // namespace kiln::layout
