#pragma once

// What can be told of a tensor from its address, extents and strides.

#include <cstdint>

#include "runtime/abi/call.h"
#include "runtime/abi/variant.h"

namespace kiln {

/// A bound tensor. The bytes between its first and last elements number far fewer than 2^63.
struct Strided {
  BoundArgument* bound;
  int rank;
  int element_bytes;
  /// The bytes that hold its elements lie in [low, high), which is empty if it is.
  std::uint64_t low;
  std::uint64_t high;

  bool empty() const { return low == high; }
  bool spans_part_of(const Strided& other) const { return high > other.low && other.high > low && !other.empty(); }
  std::int64_t extent(int axis) const { return bound->extents[axis]; }
  std::int64_t stride(int axis) const { return bound->strides[axis]; }
};

/// The best facts that are true, leaving out `same_as`. Strides that no element uses are set so as to make them true.
TensorFacts settle_facts(const Strided& tensor);

/// Whether the same indices reach the same bytes in both.
bool same_view(const Strided& a, const Strided& b);

enum class Overlap : std::uint8_t {
  None,
  Certain,
  Unknown,  ///< The strides make a hard puzzle of it.
};

/// Whether the two share a byte.
Overlap overlap(const Strided& a, const Strided& b);
/// Whether two of its elements are at one address.
Overlap overlap_within(const Strided& tensor);

}  // namespace kiln
