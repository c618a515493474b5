#pragma once

// The builtins that make, reshape and multiply tiles.

#include "frontend/check/builtins.h"

namespace kiln::check {

Meaning full(Context& context, const Arguments& arguments);  ///< also `zeros`
Meaning iota(Context& context, const Arguments& arguments);
Meaning transpose(Context& context, const Arguments& arguments);
Meaning permute(Context& context, const Arguments& arguments);
Meaning reshape(Context& context, const Arguments& arguments);
Meaning concat(Context& context, const Arguments& arguments);
Meaning dot(Context& context, const Arguments& arguments);

}  // namespace kiln::check
