#pragma once

// Recognises reduction loops, whose trips may be grouped in any way.

#include <optional>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln {

/// For a loop that only accumulates: the associative and commutative operation by which each carried value does. No
/// other op may see what has been accumulated so far. An update may stand under a mask, in a branch or in an inner
/// loop, and may be of a slice. The carried values in `others` are left to the caller, and their entries mean nothing.
std::optional<std::vector<ScalarOp>> reductions_of(const ir::Kernel& kernel, const ir::Op& loop,
                                                   const std::vector<std::size_t>& others = {});

}  // namespace kiln
