#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// One direction in which an op could be cut into independent steps: the axis that it is in each operand and result.
/// One that is the same in every step has none.
struct OpAxis {
  std::vector<std::optional<int>> operands;
  std::optional<int> results;  ///< none if the op reduces this direction, or has no result
};

std::vector<OpAxis> axes_of(const ir::Kernel& kernel, const ir::Op& op);

}  // namespace kiln
