#pragma once

// What PyTorch expects of code that goes behind its back to a tensor's memory. All of these need the GIL.

#include <kiln/view.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <string_view>

namespace kiln::python {

/// Throws `Error` unless the tensor's value is what lies in `memory`, which DLPack gave for it.
void expect_value_in_memory(nanobind::handle tensor, const View& memory);

/// The same question, for an operator. Like any of PyTorch's, it may release the GIL on any thread, which is quicker.
bool is_value_in_memory(nanobind::handle tensor, std::uintptr_t address);

/// Throws `Error` if a tracer is recording. It would not see the launch, and its trace would give unwritten memory.
void expect_no_tracer(std::string_view kernel);

/// Lets autograd notice if it has saved one of these.
void bump_versions(const nanobind::tuple& tensors);

}  // namespace kiln::python
