#pragma once

// Recognises first-order linear recurrences: carried values that each trip sets to `a * value + x`, element by element,
// where neither a nor x depends on anything that the loop carries. Where several values feed one another, as the two
// parts of a complex number do, a is a matrix.

#include <optional>
#include <vector>

#include "compiler/analysis/use_def.h"

namespace kiln {

struct Recurrence {
  std::vector<std::size_t> carried;  ///< all of one type
  /// The ops from those values to their next ones, in order. Each adds, subtracts, negates, scales, selects between two
  /// such results, adds or drops axes that the values do not have, or scans from them by a combiner of such ops.
  std::vector<const ir::Op*> steps;
};

/// That of one carried value, with the others on which it depends.
std::optional<Recurrence> recurrence_of(const ir::UseDef& defs, const ir::Op& loop, std::size_t carried);

}  // namespace kiln
