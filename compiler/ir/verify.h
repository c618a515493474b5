#pragma once

#include "compiler/ir/ir.h"

namespace kiln::ir {

/// Throws `InternalError`, naming the op, unless `kernel` keeps every contract of ir.h.
void verify(const Kernel& kernel);

}  // namespace kiln::ir
