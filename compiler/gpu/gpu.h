#pragma once

// The GPU back end: tile IR in, thread IR out.

#include <vector>

#include "compiler/gpu/thread_ir/thread_ir.h"
#include "compiler/ir/ir.h"
#include "compiler/schedule.h"
#include "runtime/abi/variant.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

/// Schedules worth trying for a simplified kernel, cheapest first. There is always one, but any may not fit.
std::vector<Proposal> propose(const ir::Kernel& kernel, const Variant& variant, const SizeClass& sizes,
                              const Target& target);

/// Lowers a simplified kernel. Throws `DoesNotFit`.
Program lower(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target);

}  // namespace kiln::gpu
