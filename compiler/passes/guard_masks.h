#pragma once

/// Puts the masks of large results, in loops of products, behind branches that only the last trip takes.

#include "compiler/ir/ir.h"

namespace kiln {

void guard_masks(ir::Kernel& kernel);

}  // namespace kiln
