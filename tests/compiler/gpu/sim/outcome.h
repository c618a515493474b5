#pragma once

#include <gmock/gmock.h>

#include <string>

#include "compiler/gpu/sim/simulator.h"
#include "tests/compiler/gpu/sim/assembler.h"

namespace kiln::gpu {

/// What the simulator reports of the program, or nothing.
inline std::string fault_of(Assembler& a, int blocks = 1, const SimulatorOptions& options = {}) {
  try {
    simulate(a.finish(blocks), a.target, a.signature, a.variant, a.call, options);
    return "";
  } catch (const InternalError& error) {
    return error.what();
  }
}

}  // namespace kiln::gpu
