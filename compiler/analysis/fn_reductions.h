#pragma once

// Recognises the carried values that a loop only combines by a `fn`. The compiler cannot prove that a `fn` is
// associative, but the author has said so of each one that the kernel reduces or scans with.

#include <optional>
#include <vector>

#include "compiler/analysis/use_def.h"

namespace kiln {

/// Each trip sets `carried = where(mask, combiner(carried, terms), carried)`, and nothing else sees those values.
struct FnReduction {
  ir::Region combiner;               ///< It shares its values with the op that it came from.
  std::vector<std::size_t> carried;  ///< by the combiner's items, as are the terms
  std::vector<ir::Value> terms;
  std::optional<ir::Value> mask;
};

/// Undoes `skipping`, which the checker puts around a combiner that has no identity to pad with.
std::optional<ir::Region> without_skipping(const ir::UseDef& defs, ir::Region combiner);

/// `loop` stands in `parallel`, whose combiners are the ones tried.
std::vector<FnReduction> fn_reductions_of(const ir::UseDef& defs, const ir::Op& parallel, const ir::Op& loop);

}  // namespace kiln
