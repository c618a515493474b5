#pragma once

#include "frontend/syntax/tree.h"
#include "runtime/abi/signature.h"

namespace kiln::check {

/// Checks what comes before a kernel's body.
Signature signature_of(const syntax::Sources& sources, const syntax::KernelDeclaration& kernel);

}  // namespace kiln::check
