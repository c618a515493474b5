#pragma once

#include <string>
#include <vector>

#include "frontend/check/context.h"

namespace kiln::check {

/// Looks through the IR that the checker has just made for mistakes that would give a wrong answer in silence.
void add_warnings(const Context& context, const syntax::KernelDeclaration& kernel, std::vector<Diagnostic>& warnings);

}  // namespace kiln::check
