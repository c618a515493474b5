#pragma once

#include <vector>

#include "compiler/gpu/thread_ir/thread_ir.h"

namespace kiln::gpu::print {

/// For each register, whether it is made only of parameters, constants and the block's place, and so is the same in all
/// the block's threads.
std::vector<bool> find_uniform_registers(const Function& function);

}  // namespace kiln::gpu::print
