#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// For a matrix unit whose instruction has that many rows, and takes k only in whole steps. Does nothing for 0 rows.
void pad_k(ir::Kernel& kernel, int instruction_rows);

}  // namespace kiln
