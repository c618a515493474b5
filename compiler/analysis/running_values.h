#pragma once

#include <unordered_set>

#include "compiler/ir/ir.h"

namespace kiln {

/// Whether the op, or one inside it, takes or yields one of `values`.
bool uses_any(const ir::Op& op, const std::unordered_set<ir::Value>& values);

/// A loop's carried values, and those of its own region that depend on one.
std::unordered_set<ir::Value> running_values(const ir::Op& loop);

}  // namespace kiln
