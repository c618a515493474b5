#pragma once

#include <cstdio>

#include "jit/kernel_source.h"
#include "runtime/launch/binding.h"
#include "tools/tensors/arguments.h"

namespace kiln::tools {

/// Runs the interpreter on `expected`, which holds what the launch that gave `actual` started with. Reports on each
/// output to `report`, and throws `Error` if one is outside its tolerance, if the kernel races, or if the
/// comparison could not have shown a wrong result.
void verify(const KernelSource& kernel_source, const Binding& binding, const Arguments& expected,
            const Arguments& actual, std::FILE* report);

}  // namespace kiln::tools
