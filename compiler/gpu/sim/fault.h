#pragma once

#include <fmt/core.h>

#include <utility>

#include "compiler/gpu/sim/simulator.h"

namespace kiln::gpu::sim {

/// Reports what the running instruction did wrong. Its position and its block are added on the way out.
template <typename... Args>
[[noreturn]] void fault(fmt::format_string<Args...> format, Args&&... args) {
  throw SimulationFault(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace kiln::gpu::sim
