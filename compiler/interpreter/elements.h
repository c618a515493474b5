#pragma once

// Loops over the elements of tiles. A tile is its elements in row-major order, each as `Bits`.

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::ir::interpreter {

using Elements = std::vector<Bits>;

inline constexpr Bits kZero = 0;

/// An operand of a loop over elements. A scalar has a step of 0.
struct Stream {
  const Bits* data = &kZero;
  std::size_t step = 0;

  Bits operator[](std::size_t i) const { return data[i * step]; }
};

/// One scalar operation on many elements. `operand` is the type of the last operand.
void map_elements(ScalarOp op, DType result, DType operand, const std::array<Stream, 3>& operands, Bits* out,
                  std::size_t count);

/// The result of a `Broadcast`, `Permute`, `Slice` or `Insert`.
void rearrange(const Kernel& kernel, const Op& op, const std::vector<Elements>& values, Elements& out);

/// Float products are summed in `f64`, and rounded once.
void multiply(const Type& a_type, const Elements& a, const Type& b_type, const Elements& b, Elements& accumulator);

/// Every tile is walked as one of rank 4, with axes of extent 1 in front.
using Coordinates = std::array<std::int64_t, 4>;
Coordinates padded(const std::vector<int>& numbers, int filler);

/// Calls `visit(coordinates)` at the start of each row of `extents`, in order.
template <typename Visit>
void for_each_row(const Coordinates& extents, const Visit& visit) {
  Coordinates at = {};
  for (at[0] = 0; at[0] < extents[0]; ++at[0]) {
    for (at[1] = 0; at[1] < extents[1]; ++at[1]) {
      for (at[2] = 0; at[2] < extents[2]; ++at[2]) visit(at);
    }
  }
}

}  // namespace kiln::ir::interpreter
