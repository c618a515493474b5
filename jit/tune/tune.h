#pragma once

#include "jit/engine.h"

namespace kiln {

/// Times the cheapest schedule of each of the cheapest candidates, then the choices nearest to the fastest so far, and
/// has the engine remember the winner.
TuneResult tune(Engine& engine, const KernelSource& kernel_source, std::span<const Argument> arguments,
                const TuneOptions& options);

}  // namespace kiln
