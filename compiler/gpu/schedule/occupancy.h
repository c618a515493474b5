#pragma once

// Occupancy: how many blocks fit on one multiprocessor at once.

#include <cstdint>
#include <string_view>

#include "runtime/target/target.h"

namespace kiln::gpu {

inline constexpr int kRegisterGranule = 8;

struct BlockResources {
  int threads = 0;
  int registers = 0;  ///< of each thread; 0 if not known
  std::int64_t shared_bytes = 0;
};

struct Occupancy {
  int blocks = 0;
  std::string_view limit;  ///< what keeps more out
};

Occupancy occupancy_of(const BlockResources& block, const Target& target);

}  // namespace kiln::gpu
