#pragma once

// The GPU back end: tile IR in, thread IR out.

#include <memory>

#include "compiler/gpu/schedule/machine.h"
#include "compiler/gpu/thread_ir/thread_ir.h"
#include "compiler/ir/ir.h"
#include "compiler/schedule.h"
#include "runtime/abi/variant.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

/// For a simplified kernel.
std::unique_ptr<PriceList> price_list(const ir::Kernel& kernel, const Variant& variant, const Target& target,
                                      const Machine& machine);

/// For schedules that were forced or stored: sets each field that would come to nothing to say so.
void settle(Proposals& proposals, const ir::Kernel& kernel, const Variant& variant, const Target& target);

/// Lowers a simplified kernel. Throws `DoesNotFit`.
Program lower(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target);

}  // namespace kiln::gpu
