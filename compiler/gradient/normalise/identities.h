#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::gradient {

/// An element `e` for which the combiner's form shows that `e` and then a finite `x` give `x`.
std::optional<std::vector<Bits>> left_identity(const ir::Kernel& kernel, const ir::Region& combiner);

/// One that also leaves `x` as it is when it comes second.
std::optional<std::vector<Bits>> two_sided_identity(const ir::Kernel& kernel, const ir::Region& combiner);

/// The operation by which a combiner takes item `i` of its elements, if that is a sum, `max` or `min` of those alone.
std::optional<ScalarOp> plain_operation(const ir::Kernel& kernel, const ir::Region& combiner, std::size_t i);

}  // namespace kiln::gradient
