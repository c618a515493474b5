#pragma once

// What `kiln bundle` and `kiln cache warm` are asked to compile.

#include "jit/build_plan.h"
#include "tools/commands/commands.h"

namespace kiln::tools {

/// Adds every variant of the programs and the manifests, in an order that depends on nothing else.
void add_selected(BuildPlan& plan, const AheadOfTimeOptions& options);

/// Draws a bar on a terminal, until its last copy goes.
BuildPlan::Progress compiling_bar();

}  // namespace kiln::tools
