#pragma once

#include "frontend/syntax/tree.h"

namespace kiln::check {

/// Whether a `require` stands in one of the kernel's `parallel`s, or in a `fn` that it names, directly or not. If none
/// does, candidates can be sifted without expanding the `parallel`s.
bool may_require_in_parallel(const syntax::Sources& sources, const syntax::KernelDeclaration& kernel);
/// Whether the kernel, or such a `fn`, calls `scan` with `across`.
bool may_scan_across(const syntax::Sources& sources, const syntax::KernelDeclaration& kernel);

}  // namespace kiln::check
