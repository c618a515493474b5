#pragma once

#include "compiler/ir/ir.h"
#include "runtime/abi/variant.h"

namespace kiln {

/// Turns the bitcast of a loaded tile to 32-bit words into a load of those words, where the variant shows them aligned.
void widen_loads(ir::Kernel& kernel, const Variant& variant);

}  // namespace kiln
