#pragma once

// Thread IR, for people.

#include <string>

#include "compiler/gpu/thread_ir/thread_ir.h"

namespace kiln::gpu {

/// What an instruction is, in the hardware's words where it has them: `16-byte global load`, `wgmma m64n256k16 bf16`.
std::string describe(const Instruction& instruction, const Function& function);

/// One instruction a line. `%7` is register 7.
std::string to_string(const Function& function);

}  // namespace kiln::gpu
