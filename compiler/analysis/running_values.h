#pragma once

#include <unordered_set>

#include "compiler/ir/ir.h"

namespace kiln {

/// Whether the op, or one inside it, takes or yields one of `values`.
bool uses_any(const ir::Op& op, const std::unordered_set<ir::Value>& values);

/// `seeds`, and the values of a loop's own region that depend on one within a trip.
std::unordered_set<ir::Value> values_from(const ir::Op& loop, std::unordered_set<ir::Value> seeds);
/// Those from all that it carries.
std::unordered_set<ir::Value> running_values(const ir::Op& loop);

}  // namespace kiln
