#pragma once

// The builtins that combine a tile's elements along an axis.

#include "frontend/check/builtins.h"

namespace kiln::check {

Meaning reduce(Context& context, const Meaning& op, const Meaning& elements, const Arguments& arguments);
/// With `starts_at_zero`, an `init` that is not given is 0.
Meaning scan(Context& context, const Meaning& op, const Meaning& elements, const Arguments& arguments,
             bool starts_at_zero);

}  // namespace kiln::check
