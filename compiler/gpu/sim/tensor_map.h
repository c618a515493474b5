#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/abi/image.h"

namespace kiln::gpu::sim {

/// A `TensorMap` with the values of one launch.
struct EncodedMap {
  int element_bytes = 0;
  std::uint64_t address = 0;
  std::vector<std::int64_t> extents;
  std::vector<std::uint64_t> byte_strides;  ///< of every axis
  std::vector<std::uint32_t> box;
  int swizzle_bytes = 0;
};

/// Faults where `cuTensorMapEncodeTiled` would refuse the map.
EncodedMap encode(const TensorMap& map, std::span<const Bits> values);

/// Where a swizzle puts the shared byte that would be at `address` without it: the number of the 128-byte line is
/// exclusive-ored into the number of the 16-byte chunk, in as many bits as the swizzle has chunks for.
constexpr std::int64_t swizzled(std::int64_t address, int swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ (address >> 3 & (swizzle_bytes - 16));
}

}  // namespace kiln::gpu::sim
