#pragma once

// The handler through which XLA launches kernels. It runs on XLA's threads, and never takes the GIL.
//
// kiln/jax.py describes a call by these attributes. Each is a list of words, so a module holds no address and means the
// same in any process.
//
//   kernel = "norm@3f0c…"        the key that it was registered with
//   operands = "x w s"           the parameter that each buffer is for
//   results = "y s"              An `inout` is in both lists, as one buffer.
//   cleared = "y"                the results that start as zeros
//   values = "eps=1e-06 U=bf16"  scalars and compile-time parameters
//   options = "tf32=true"        fields of `LaunchOptions`

#include <nanobind/nanobind.h>

namespace kiln::python {

/// Defines `xla_handlers`, `register_with_xla` and `issue_warnings`.
void define_xla_handler(nanobind::module_& module);

}  // namespace kiln::python
