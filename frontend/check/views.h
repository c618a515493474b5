#pragma once

// Views of a tensor as another type or shape. What they need of its layout is checked at launch.

#include "frontend/check/builtins.h"

namespace kiln::check {

/// The last axis grows or shrinks.
Tensor view_as_type(Context& context, const Tensor& tensor, DType type);
/// One of `extents` may be -1, for the rest.
Tensor view_as_shape(Context& context, const Tensor& tensor, const Items& extents);

/// An error, or a check at launch, unless the rows of a tensor of a 4-bit type are whole bytes.
void require_whole_bytes(Context& context, const Tensor& tensor);

}  // namespace kiln::check
