#pragma once

#include "compiler/explanation.h"
#include "compiler/gpu/thread_ir/thread_ir.h"
#include "compiler/schedule.h"
#include "runtime/abi/variant.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

struct ExplainedProgram {
  Program program;
  std::vector<ir::Position> parallels;  ///< of each function
  Explanation explanation;
};

/// `lower`, with an account of its decisions.
ExplainedProgram explain(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule,
                         const Target& target);

/// How many blocks fit on a multiprocessor, and what keeps more out. `registers` are a thread's, or 0 if not known.
std::string describe_occupancy(const Function& function, int registers, const Target& target);

}  // namespace kiln::gpu
