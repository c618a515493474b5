#pragma once

#include <vector>

#include "compiler/ir/ir.h"

namespace kiln {

/// Rewrites each `parallel` whose entry in `chosen` is true as several with no `across` scan. At each such scan,
/// one `parallel` stores every tile's aggregate to new scratch, the next scans the aggregates of each chain, and the
/// last does the rest, with an ordinary scan that starts from them. Loads and stores of one iteration keep their order.
///
/// Gives, for each `parallel` of the new kernel, the index of the `parallel` that it came from. The result is
/// simplified.
std::vector<int> split_across(ir::Kernel& kernel, const std::vector<bool>& chosen);

}  // namespace kiln
