#pragma once

// Random numbers do not suit every input: a rate must be negative, or offsets must rise. So a program may have a
// `fn test_input_NAME`, which makes a good value of each random element of the input NAME.

#include "frontend/program.h"
#include "tools/options/settings.h"
#include "tools/tensors/array.h"

namespace kiln::tools {

/// Applies that function to `array`, if there is one.
void suit_to_kernel(Array& array, const Parameter& parameter, const Program& program, const Dimensions& dimensions);

}  // namespace kiln::tools
