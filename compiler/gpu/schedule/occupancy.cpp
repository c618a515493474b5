#include "compiler/gpu/schedule/occupancy.h"

namespace kiln::gpu {

Occupancy occupancy_of(const BlockResources& block, const Target& target) {
  Occupancy least{target.blocks_per_processor, "the count of blocks"};
  const auto limit = [&](std::int64_t available, std::int64_t each, std::string_view name) {
    if (each > 0 && available / each <= least.blocks) least = {static_cast<int>(available / each), name};
  };
  const int granted = (block.registers + kRegisterGranule - 1) / kRegisterGranule * kRegisterGranule;
  limit(target.threads_per_processor, block.threads, "threads");
  limit(target.shared_bytes_per_processor, block.shared_bytes + target.reserved_shared_bytes, "shared memory");
  limit(target.registers_per_processor, std::int64_t{granted} * block.threads, "registers");
  return least;
}

}  // namespace kiln::gpu
