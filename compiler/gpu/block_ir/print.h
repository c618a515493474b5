#pragma once

#include <string>

#include "compiler/gpu/block_ir/block_ir.h"

namespace kiln::gpu::block {

/// One op a line, for people. `%7` is a value, `$7` one that the host works out, and `#2` a layout in registers, which
/// is spelled out at the end by the coordinates that each bit of a register's, a lane's and a warp's number adds.
std::string to_string(const Function& function);
std::string to_string(const Function& function, const Op& op);

}  // namespace kiln::gpu::block
