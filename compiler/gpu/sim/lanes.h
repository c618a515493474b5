#pragma once

// A register holds its lanes side by side, in 4 bytes each, or 8 for an 8-byte type. Narrower values are extended as
// `Bits` are. A wave of 64 has two files of 32 lanes.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "compiler/gpu/thread_ir/thread_ir.h"

namespace kiln::gpu::sim {

inline constexpr int kFileLanes = 32;

/// A bit for each lane.
using Mask = std::uint64_t;

constexpr int lane_bytes(DType type) { return size_of(type) == 8 ? 8 : 4; }

template <typename Value>
Value read_lane(const std::byte* lanes, int lane) {
  Value value;
  std::memcpy(&value, lanes + static_cast<std::size_t>(lane) * sizeof value, sizeof value);
  return value;
}

template <typename Value>
void write_lane(std::byte* lanes, int lane, Value value) {
  std::memcpy(lanes + static_cast<std::size_t>(lane) * sizeof value, &value, sizeof value);
}

template <typename Visit>
void for_each_lane(Mask mask, const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

/// Computes a register in all the lanes of one file. The result overlaps no operand.
using LaneKernel = void (*)(std::byte* result, const std::byte* a, const std::byte* b, const std::byte* c);

/// Null if the instruction is rare, and `evaluate` gives what a GPU does.
LaneKernel kernel_for(const Function& function, const Instruction& instruction);

/// The lanes of one file in which a `bool` is true.
std::uint32_t true_lanes(const std::byte* lanes);

/// The value of every encoding of an `f16`, `bf16` or `f8` type.
const float* values_of(DType type);

}  // namespace kiln::gpu::sim
