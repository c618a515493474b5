#pragma once

#include <vector>

#include "compiler/ir/ir.h"

namespace kiln {

/// Whether the `parallel` has a product whose operands fit in shared memory, but may not once they are padded to powers
/// of two and lie beside its other tiles.
bool padding_may_overfill(const ir::Kernel& kernel, const ir::Op& parallel, std::int64_t shared_bytes);

/// Whether `tile_k` would change it.
bool would_tile_k(const ir::Kernel& kernel, const ir::Op& parallel, std::int64_t shared_bytes);

/// In each `parallel` whose entry in `chosen` is true, turns each product whose padded operands take over half of
/// shared memory into a chain of products over slices of its depth.
void tile_k(ir::Kernel& kernel, const std::vector<bool>& chosen, std::int64_t shared_bytes);

}  // namespace kiln
