#pragma once

#include <vector>

#include "compiler/analysis/value_tracking.h"
#include "frontend/check/padding/masks.h"

namespace kiln::check::padding {

/// For each span, from the factors of its bounds and from each `require` such as `N % 64 == 0`.
std::vector<LiveCount> live_counts(const SpanNotes& notes, const ir::ValueTracking& tracking);

}  // namespace kiln::check::padding
