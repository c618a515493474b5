#pragma once

#include "compiler/gpu/thread_ir/thread_ir.h"

namespace kiln::gpu {

/// Makes one launch of the program's last two, which have one grid, and in which a block needs only what the blocks of
/// its own cluster have written.
void fuse_last_launches(Program& program, LaunchPlan& launch_plan, int cluster);

}  // namespace kiln::gpu
