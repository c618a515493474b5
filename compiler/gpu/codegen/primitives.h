#pragma once

#include <string>
#include <string_view>

#include "runtime/target/target.h"

namespace kiln::gpu::print {

/// The primitives of templates/ that `code` names, and those that they name, each after what it needs.
std::string primitives_for(std::string_view code, TargetKind vendor);

}  // namespace kiln::gpu::print
