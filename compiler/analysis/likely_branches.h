#pragma once

#include <unordered_map>

#include "compiler/ir/ir.h"

namespace kiln {

/// Static branch prediction, for the cost models. Data are taken to be finite, so an `if` on `x < inf`, or on its
/// opposite, has a region that almost always runs. This gives the index of that region for each such op.
std::unordered_map<const ir::Op*, int> likely_branches(const ir::Kernel& kernel);

}  // namespace kiln
