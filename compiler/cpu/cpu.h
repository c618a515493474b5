#pragma once

// The CPU back end: tile IR in, one position-independent blob out. In a build without LLVM, `available` is false and
// every other function throws an `Error` that says so.

#include <memory>
#include <string>
#include <vector>

#include "compiler/explanation.h"
#include "compiler/ir/ir.h"
#include "compiler/schedule.h"
#include "runtime/abi/image.h"
#include "runtime/abi/variant.h"
#include "runtime/target/target.h"

namespace kiln::cpu {

bool available();

/// Everything outside Kiln that decides the code for `target`: LLVM's version, the processor and its features.
std::string identity(const Target& target);

/// For a simplified kernel.
std::unique_ptr<PriceList> price_list(const ir::Kernel& kernel, const Variant& variant, const Target& target);

/// Compiles a simplified kernel. Throws `DoesNotFit`. May be called from several threads at once.
Image compile(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target);

/// The LLVM IR that `compile` hands to LLVM's code generator, as text.
std::string emit_source(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target);

/// How `compile` holds and walks each tile.
Explanation explain(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target);

}  // namespace kiln::cpu
