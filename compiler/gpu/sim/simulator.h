#pragma once

// Runs thread IR on the CPU as a given GPU would, at its least forgiving, and stops at the first thing that is wrong.

#include <kiln/error.h>

#include <cstdint>
#include <functional>
#include <string_view>

#include "compiler/gpu/thread_ir/thread_ir.h"
#include "runtime/abi/call.h"
#include "runtime/abi/signature.h"
#include "runtime/abi/variant.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

/// The program did what the hardware does not define: a race, a wild access, a deadlock. Unless one iteration stores
/// what another touches, it is a bug in the compiler.
class SimulationFault : public InternalError {
 public:
  using InternalError::InternalError;
};

struct SimulatorOptions {
  int processors = 2;                           ///< Few, so that persistent blocks loop.
  std::uint64_t seed = 0;                       ///< chooses the order in which blocks start and warps take turns
  std::function<void(std::string_view)> print;  ///< gets each printed line, without a newline; none drops them
};

/// Runs a finished program from its launch plan, on tensors in host memory. `signature` and `variant` are those it was
/// compiled for, and say which bytes belong to each tensor. Throws `Error` for a failed guard or assertion.
void simulate(const Program& program, const Target& target, const Signature& signature, const Variant& variant,
              const Call& call, const SimulatorOptions& options = {});

}  // namespace kiln::gpu
