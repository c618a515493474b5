#pragma once

#include <string>
#include <string_view>

#include "compiler/gpu/thread_ir/thread_ir.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

/// Throws `InternalError` unless every function is finished, keeps the contracts of thread IR, fits the target and uses
/// only instructions that the target has.
void verify(const Program& program, const Target& target);

/// The name of the instruction's kind, for messages.
std::string_view name_of(const Instruction& instruction);

/// `file:line:column`
std::string position_of(const Program& program, const Instruction& instruction);

}  // namespace kiln::gpu
