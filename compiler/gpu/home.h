#pragma once

#include <cstdint>

namespace kiln::gpu {

/// Where a value of block IR lives.
enum class Home : std::uint8_t {
  Uniform,       ///< a scalar, the same in every thread; or the name of a ring or of one of its stages
  Registers,     ///< spread over the threads by a layout
  Shared,        ///< in shared memory
  InFlight,      ///< in registers that a matrix unit is still writing, so it cannot be read before a wait
  TensorMemory,  ///< as `InFlight`, but in memory of the matrix unit's own
  Deferred,      ///< Nowhere yet: a view or a cheap tile, which each reader works out in its own layout.
};

constexpr bool is_in_flight(Home home) { return home == Home::InFlight || home == Home::TensorMemory; }

}  // namespace kiln::gpu
