#pragma once

#include "frontend/check/builtins.h"

namespace kiln::check {

/// `asm(target, text, portable, inputs...)`
StaticValue assembly(Context& context, const Arguments& arguments);

}  // namespace kiln::check
