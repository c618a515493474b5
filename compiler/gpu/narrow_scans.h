#pragma once

#include "compiler/ir/ir.h"
#include "runtime/abi/variant.h"

namespace kiln::gpu {

void narrow_scans(ir::Kernel& kernel, const Variant& variant);

}  // namespace kiln::gpu
