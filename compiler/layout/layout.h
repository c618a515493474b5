#pragma once

// Which thread holds which element of a tile.
//
// Pad each extent to a power of two and number the elements in row-major order. A layout is then a linear map over
// GF(2), from the bits of a register, a lane and a warp number to the bits of an element's number, and it is written as
// the element that each of those bits contributes. Take a 4 x 8 tile, on two warps of four lanes:
//
//     registers {1, 8}            columns 0 1   2 3   4 5   6 7
//     lanes     {2, 4}        row 0       r0 r1 r0 r1 r0 r1 r0 r1    warp 0
//     warps     {16}          row 1       r2 r3 r2 r3 r2 r3 r2 r3    warp 0
//                                   lane  0     1     2     3        (rows 2 and 3 are warp 1's)
//
// Register 3 of lane 2 of warp 1 holds element 1 ^ 8 ^ 4 ^ 16 = 29: row 3, column 5. A contribution of 0 means that
// both values of that bit hold the same data. Every other contribution is a single bit, and no two are equal.
// Positions in the padding hold arbitrary values.

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace kiln::layout {

using Shape = std::vector<int>;
using Element = std::uint32_t;

constexpr int ceil_log2(std::int64_t value) { return std::bit_width(static_cast<std::uint64_t>(value - 1)); }

/// The XOR of the `columns` that the bits of `input` select.
std::uint32_t xor_of(std::span<const std::uint32_t> columns, std::uint32_t input);
/// The OR of all the `columns`.
std::uint32_t span_of(std::span<const std::uint32_t> columns);
/// The position of `column`, or -1.
int position_of(std::span<const std::uint32_t> columns, std::uint32_t column);
/// The single bits of `mask`, lowest first.
std::vector<Element> bits_of(Element mask);

/// The numbers of a shape's elements.
class Numbering {
 public:
  explicit Numbering(const Shape& shape);

  int rank() const { return static_cast<int>(shifts_.size()) - 1; }
  int bits() const { return shifts_.front(); }
  int bits(int axis) const { return shifts_[axis] - shifts_[axis + 1]; }
  Element mask() const { return (Element{1} << bits()) - 1; }
  Element mask(int axis) const { return element(axis, -1); }
  /// The element at `coordinate`, modulo the padded extent, along `axis` and at 0 along the others.
  Element element(int axis, int coordinate) const {
    return (static_cast<Element>(coordinate) & ((Element{1} << bits(axis)) - 1)) << shifts_[axis + 1];
  }
  int coordinate(Element element, int axis) const {
    return static_cast<int>((element & mask(axis)) >> shifts_[axis + 1]);
  }

 private:
  std::vector<int> shifts_;
};

struct Layout {
  std::vector<Element> registers;
  std::vector<Element> lanes;
  std::vector<Element> warps;
  Element origin = 0;  ///< XORed into every element; it lets a layout cover just a part of a tile

  int register_count() const { return 1 << registers.size(); }
  /// What `reg` holds in thread 0.
  Element element(int reg) const { return origin ^ xor_of(registers, static_cast<std::uint32_t>(reg)); }
  /// The register that holds `element`, in whichever thread has it.
  int register_of(Element element) const;
  /// The contributions of the bits of a thread's number in its block.
  std::vector<Element> threads() const;
  Element covered() const { return span_of(registers) | span_of(lanes) | span_of(warps); }
  /// The bits of a thread's number that contribute nothing. Of the threads with equal data, one has none of them set.
  std::uint32_t replica_bits() const;

  bool operator==(const Layout&) const = default;
};

/// The same elements in the same threads, less the `removed` bits, and with no register repeated.
Layout distinct(Layout layout, Element removed = 0);

/// How many of the lowest bits of `axis` are register bits.
int register_run(const Layout& layout, const Numbering& numbering, int axis);

/// What it takes to move a tile from one layout to another.
enum class Route : std::uint8_t { Rename, Select, Shuffle, SharedMemory };
Route route(const Layout& from, const Layout& to);

/// The source element behind each element of a broadcast, a permutation, or a reshape or slice along bit boundaries.
struct View {
  std::vector<Element> images;  ///< of the result's bits
  Element origin = 0;

  Element operator()(Element element) const { return origin ^ xor_of(images, element); }
};

/// The layout in which to read the source, so as to have the view in `result`.
Layout pull_back(Layout result, const View& view);
/// The layout of the view that is nearest to a source in `source`. The view must repeat nothing.
Layout push_forward(Layout source, const View& view);

}  // namespace kiln::layout
