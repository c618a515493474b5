#pragma once

#include "compiler/gpu/plan/analysis.h"

namespace kiln::gpu {

/// The entries of the copy in shared memory in which an atomic gathers first, or 0 if it goes straight to its tensor.
int private_entries(const Analysis& analysis, const ir::Op& atomic);

}  // namespace kiln::gpu
