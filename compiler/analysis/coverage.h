#pragma once

#include <vector>

#include "compiler/ir/ir.h"

namespace kiln {

/// The parameters of which the kernel stores every element before it reads any, so that they may start as any memory.
/// It leaves out those for which that cannot be proved. `kernel` has been through `simplify`.
std::vector<int> filled_parameters(const ir::Kernel& kernel);

}  // namespace kiln
