#pragma once

// Calls of a `fn`, which are inlined, and uses of a `const`.

#include "frontend/check/subscripts.h"

namespace kiln::check {

StaticValue value_of_constant(Context& context, const syntax::Definition& definition);

/// The `fn` that is written in a block or an expression, with what the names that it mentions stand for there.
StaticValue close_over(Context& context, const syntax::Expression& written);

StaticValue call_definition(Context& context, const Function& function, Items items);

}  // namespace kiln::check
