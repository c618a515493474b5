#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// Moves reductions out of the loops that only accumulate them, in each `parallel` that has no product. If anything
/// changes, the result is simplified.
void sink_reductions(ir::Kernel& kernel);

}  // namespace kiln
