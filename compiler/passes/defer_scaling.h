#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

void defer_scaling(ir::Kernel& kernel);

}  // namespace kiln
