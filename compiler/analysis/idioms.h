#pragma once

// Forms in which the checker writes ranges and spans, for the passes that must find them again.

#include "compiler/analysis/use_def.h"

namespace kiln {

/// The `x` of `max(x, 0)`, which keeps a count from being negative. Any other value is given back.
inline ir::Value without_clamp(const ir::UseDef& defs, ir::Value count) {
  const ir::Op* clamp = defs.defined_by(count, ScalarOp::Max);
  return clamp != nullptr && defs.literal(clamp->rhs()) == 0 ? clamp->lhs() : count;
}

/// Whether the op is `iota < count`, which holds at the live positions of a span.
inline bool masks_padding(const ir::UseDef& defs, const ir::Op& op) {
  return op.applies(ScalarOp::Lt) && defs.defined_by<ir::Iota>(op.lhs()) != nullptr &&
         defs.type_of(op.rhs()).is_scalar();
}

}  // namespace kiln
