#pragma once

#include "frontend/check/kernel.h"

namespace kiln::check {

/// As `Program::check`.
std::vector<Diagnostic> try_out(const syntax::Sources& sources, const KernelChecker& checker,
                                const std::vector<std::optional<Constant>>& given, bool for_any_size);

}  // namespace kiln::check
