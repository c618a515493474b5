#pragma once

#include <vector>

#include "compiler/ir/ir.h"

namespace kiln {

/// Whether the `parallel` has no `across` scan and, directly in it, just one loop with a `Dot`, where nothing
/// before or in that loop writes or prints, and each value that it carries is only added to.
bool can_split_k(const ir::Kernel& kernel, const ir::Op& parallel);

/// Rewrites each `parallel` whose entry in `parts` is above 1, and which can be split, as two. The first has a new
/// first dimension with that many indices; each runs its share of the trips from zeros, and stores its sums to new
/// scratch. The second adds those, in order, to the loop's initial values, and does the rest.
///
/// Gives, for each `parallel` of the new kernel, the index of the `parallel` that it came from. The result is
/// simplified.
std::vector<int> split_k(ir::Kernel& kernel, const std::vector<int>& parts);

}  // namespace kiln
