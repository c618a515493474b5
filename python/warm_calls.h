#pragma once

// A model calls each operator over and over with the same shapes, and working out such a call in Python would cost more
// than the launch. So the operator tells what it did the first time, and `WarmCalls` does that again.

#include <nanobind/nanobind.h>

namespace kiln::python {

void define_warm_calls(nanobind::module_& module);

}  // namespace kiln::python
