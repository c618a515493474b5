#pragma once

#include <vector>

#include "compiler/analysis/makers.h"
#include "frontend/check/padding/masks.h"

namespace kiln::check::padding {

/// For each span, from the factors of its bounds and from each `require` such as `N % 64 == 0`.
std::vector<LiveCount> live_counts(const SpanNotes& notes, const ir::Makers& makers);

}  // namespace kiln::check::padding
