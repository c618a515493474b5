#pragma once

// The passes that finish a function, in the order in which they run.

#include "compiler/gpu/lower/emit/emitter.h"

namespace kiln::gpu {

/// Removes the instructions that nothing needs, and gives which registers are left.
std::vector<bool> remove_dead_code(Function& function);

/// Bytes from `begin` up to `end` of shared memory.
struct SharedInterval {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// Gives each buffer a place, so that two share one only if they are never in use together. Throws `DoesNotFit`.
std::vector<SharedInterval> plan_shared_memory(Function& function, const std::vector<SharedBuffer>& buffers,
                                               const Target& target);

/// Replaces the `MemoryEffect` marks by a barrier wherever one thread's access could otherwise pass another's.
void insert_barriers(Function& function, const std::vector<SharedInterval>& places);

}  // namespace kiln::gpu
