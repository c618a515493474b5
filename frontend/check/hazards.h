#pragma once

#include "compiler/ir/ir.h"
#include "frontend/syntax/diagnostics.h"

namespace kiln::check {

/// Stops with an error where a simplified kernel is certain to race or to read scratch that nothing stored. The
/// interpreter finds the races that depend on data.
///
/// Iterations that all store to one place are right if there is just one. Where the sizes decide that, it adds a
/// `Require` and gives true; but with `for_any_size`, only if the kernel has itself bounded those sizes.
bool refuse_hazards(ir::Kernel& kernel, syntax::Diagnostics& diagnostics, bool for_any_size);

}  // namespace kiln::check
