#pragma once

// Recognises first-order linear recurrences: carried values that each trip sets to `a * value + x`, element by element,
// where neither a nor x depends on anything that the loop carries.

#include <optional>
#include <vector>

#include "compiler/analysis/use_def.h"

namespace kiln {

struct Recurrence {
  std::size_t carried = 0;
  /// The ops from that value to its next one, in order. Each adds, subtracts, negates, scales, or selects between two
  /// such results.
  std::vector<const ir::Op*> steps;
};

std::optional<Recurrence> recurrence_of(const ir::UseDef& defs, const ir::Op& loop, std::size_t carried);

}  // namespace kiln
