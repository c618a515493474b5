#pragma once

// Where a tile's elements lie in shared memory, and how threads best reach them.

#include "compiler/layout/layout.h"

namespace kiln::layout {

inline constexpr int kSwizzlePeriod = 1024;  ///< bytes, of the widest swizzle

/// A linear map from an element's number to its offset in bytes. A swizzle is a column with more than one bit.
struct SharedLayout {
  int element_bytes = 0;
  std::vector<std::uint32_t> columns;

  std::uint32_t offset(Element element) const { return xor_of(columns, element); }
  std::vector<std::uint32_t> offsets(const std::vector<Element>& elements) const;
  std::uint32_t bytes() const { return std::bit_ceil(span_of(columns) + static_cast<std::uint32_t>(element_bytes)); }
};

/// The bytes of one row of a `tiled` layout.
int row_bytes(int inner_extent, int element_bytes);
/// The swizzle that TMA and wgmma apply to rows of that many bytes.
std::uint32_t swizzle(std::uint32_t offset, int row_bytes);

/// The layout that TMA writes and that wgmma and ldmatrix read without conflicts: the tile is cut along `inner_axis`
/// into strips up to 128 bytes wide, and each strip is stored row by row, swizzled.
SharedLayout tiled(const Shape& shape, int inner_axis, int element_bytes);

/// A layout for passing the elements of `writer` to `reader`, with wide accesses and few bank conflicts for both.
SharedLayout for_exchange(const Layout& writer, const Layout& reader, int element_bytes);

/// A layout in which `reader` finds vectors along the axis that has those bits, with few bank conflicts for either.
SharedLayout for_operand(Layout writer, Layout reader, Element axis, int element_bytes);

/// The shape of the instructions that move a tile between registers and shared memory.
struct SharedAccess {
  enum class Kind : std::uint8_t { Vector, Matrix, TransposedMatrix };
  Kind kind = Kind::Vector;
  std::vector<Element> moved;  ///< the register bits that one instruction covers, in the order of its data
  std::vector<Element> lanes;  ///< what each bit of the lane contributes to the address that the lane supplies
};

/// The widest access. `matrices` allows ldmatrix or stmatrix. `layout` repeats no register.
SharedAccess widest_access(const Layout& layout, const SharedLayout& shared, bool matrices);

}  // namespace kiln::layout
