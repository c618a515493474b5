#pragma once

#include <string>

#include "compiler/gpu/thread_ir/thread_ir.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

/// CUDA or HIP source for a finished program, with one `extern "C"` entry point for each function. It includes nothing
/// and depends on nothing but the arguments. With `line_info`, each statement has a `#line`.
std::string print_source(const Program& program, const Target& target, bool line_info = false);

}  // namespace kiln::gpu
