#pragma once

// What a `Kernel` tells Python of its signature, and of a call that is not yet made.

#include <nanobind/nanobind.h>

#include "tools/commands/loaded_kernel.h"

namespace kiln::python {

void define_signatures(nanobind::module_& module, nanobind::class_<tools::LoadedKernel>& kernel);

}  // namespace kiln::python
