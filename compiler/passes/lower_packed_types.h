#pragma once

#include <unordered_map>

#include "compiler/ir/ir.h"

namespace kiln {

/// Rewrites a kernel so that it has no 4-bit type. A tile of one gets a byte for each element, and a tensor of one
/// becomes the `u8` tensor that holds it. A store to such a tensor has a span of even extent along its last axis.
/// `bytes` gives, for some tiles of such a type, the tile of bytes that they are a `bitcast` of.
void lower_packed_types(ir::Kernel& kernel, std::unordered_map<ir::Value, ir::Value> bytes = {});

}  // namespace kiln
