#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// Drops the ops, carried values and results of an `If` on which no effect depends, and numbers what is left from 0.
void remove_dead_code(ir::Kernel& kernel);

}  // namespace kiln
