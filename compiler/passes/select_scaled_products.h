#pragma once

#include <functional>

#include "compiler/ir/ir.h"

namespace kiln {

/// Leaves each `Dot` that has both forms with one: the codes and scales where `is_native` says so of it, and else the
/// scaled values. Every back end starts with this.
void select_scaled_products(ir::Kernel& kernel, const std::function<bool(const ir::Op&)>& is_native = nullptr);

}  // namespace kiln
