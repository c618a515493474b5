#pragma once

#include "compiler/ir/ir.h"
#include "runtime/abi/variant.h"

namespace kiln::cpu {

/// Turns each product of a few vectors with a matrix that is contiguous along k into sums of elementwise products.
void expand_thin_products(ir::Kernel& kernel, const Variant& variant, int lanes);

}  // namespace kiln::cpu
