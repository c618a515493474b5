#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// Drops the ops, carried values and results of an `If` on which no effect depends, and numbers what is left from 0.
void remove_dead_code(ir::Kernel& kernel);

/// The same, where a write to scratch counts only if something reads that, or it is among the `results`.
void remove_dead_stores(ir::Kernel& kernel, const std::vector<int>& results);

/// Drops the scratch that no op touches. The other tensors get new indices.
void remove_unused_scratch(ir::Kernel& kernel);

}  // namespace kiln
