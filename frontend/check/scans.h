#pragma once

// The builtins that combine a tile's elements along an axis.

#include "frontend/check/builtins.h"

namespace kiln::check {

StaticValue reduce(Context& context, const StaticValue& op, const StaticValue& elements, const Arguments& arguments);
/// With `starts_at_zero`, an `init` that is not given is 0.
StaticValue scan(Context& context, const StaticValue& op, const StaticValue& elements, const Arguments& arguments,
                 bool starts_at_zero);

/// `sum(x, axis)`
Tile sum_along(Context& context, const Tile& x, int axis);

}  // namespace kiln::check
