#pragma once

#include <vector>

#include "compiler/ir/ir.h"

namespace kiln {

/// Whether the block has a product whose operands fit in `bytes`, but not once their extents are powers of two.
bool padding_overfills(const ir::Kernel& kernel, const ir::Op& block, std::int64_t bytes);

/// In each `parallel` block whose entry in `chosen` is true, turns each product whose padded operands exceed `bytes`
/// into a chain of products over slices of its depth.
void slice_products(ir::Kernel& kernel, const std::vector<bool>& chosen, std::int64_t bytes);

}  // namespace kiln
