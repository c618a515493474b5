#pragma once

#include <optional>

#include "compiler/analysis/use_def.h"

namespace kiln {

/// Static branch prediction, for the cost models. Data are taken to be finite and tiles to be whole, so an `if` on
/// `x < inf`, on padding, or on the opposite of either, has a region that almost always runs. This gives the index of
/// that region if `branch` is one.
std::optional<int> likely_branch(const ir::UseDef& defs, const ir::Op& branch);
/// The same for a condition.
std::optional<bool> likely_value(const ir::UseDef& defs, ir::Value condition);

}  // namespace kiln
