#pragma once

// What a name stands for: a local, a declaration of its file or of an import, or else a built-in.

#include "frontend/check/context.h"

namespace kiln::check {

StaticValue look_up(Context& context, const syntax::Expression& name);

/// Throws for the unknown names in the functions and constants of a program's own file, whether or not they are used.
void check_names(const syntax::Sources& sources);

}  // namespace kiln::check
