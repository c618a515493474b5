#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// Whether the kernel gives the same results when the tensor parameters `input` and `output` are the very same view as
/// when they are apart: no load of the input can see a store to the output. False wherever that cannot be proved.
/// `kernel` has been through `simplify`.
bool is_safe_in_place(const ir::Kernel& kernel, int input, int output);

}  // namespace kiln
