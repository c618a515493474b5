#pragma once

// Kiln's warnings as Python's. They can arise on any thread and under Kiln's locks, where no Python code may run, so
// they wait until a call into Kiln is about to return.

#include <nanobind/nanobind.h>

namespace kiln::python {

/// Defines `KilnWarning`, and keeps warnings off standard error from here on.
void define_warnings(nanobind::module_& module);

/// Hands those that are waiting to `warnings.warn`, which may raise.
void issue_warnings();

}  // namespace kiln::python
