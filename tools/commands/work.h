#pragma once

#include <optional>

#include "compiler/ir/ir.h"
#include "runtime/launch/binding.h"

namespace kiln::tools {

/// The multiplications and additions in a call's `dot`s, less those on the padding of loaded tiles. Nothing if there
/// are none, or if their number depends on a branch or on a loop whose length varies.
std::optional<double> count_dot_operations(const ir::Kernel& kernel, const Binding& binding);

}  // namespace kiln::tools
