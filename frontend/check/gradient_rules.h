#pragma once

#include "frontend/check/builtins.h"

namespace kiln::check {

StaticValue stop_gradient(Context& context, const Arguments& arguments);
StaticValue with_gradient(Context& context, const Arguments& arguments);

}  // namespace kiln::check
