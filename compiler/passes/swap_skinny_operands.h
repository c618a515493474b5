#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// Where a loop adds products of loaded tiles into a sum with too few rows for a matrix instruction of
/// `instruction_rows`, but columns enough, makes it add B'A' into the transposed sum. If anything changes, the result
/// is simplified.
void swap_skinny_operands(ir::Kernel& kernel, int instruction_rows);

}  // namespace kiln
