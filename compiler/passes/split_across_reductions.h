#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// Rewrites each `parallel` that has reductions with `across` as several that have none.
void split_across_reductions(ir::Kernel& kernel);

}  // namespace kiln
