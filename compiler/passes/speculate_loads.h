#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// Lets the loads that follow a `break` run ahead of their loop, as those before it can.
void speculate_loads(ir::Kernel& kernel);

}  // namespace kiln
