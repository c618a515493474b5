#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln {

bool commutes(ScalarOp op);

/// Nothing for an operation that has none.
std::optional<Bits> identity_of(ScalarOp op, DType type);

/// The identity of a combiner that applies one plain operation to each component. Such a combiner also commutes.
std::optional<std::vector<Bits>> identity_of(const ir::Kernel& kernel, const ir::Region& combiner);

/// Whether `op` is a `Reduce` of one tile by just that operation.
bool reduces_by(const ir::Op& op, ScalarOp operation);

/// The combiner whose second element is the earlier one.
ir::Region flipped(ir::Region combiner);

}  // namespace kiln
