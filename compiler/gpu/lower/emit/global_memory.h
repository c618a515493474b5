#pragma once

// Masked accesses to a tile's worth of a tensor, as wide as the layout and the alignment allow.

#include "compiler/gpu/lower/emit/tile.h"

namespace kiln::gpu {

/// An `ir::TensorAccess` whose operands are in registers.
struct TensorWindow {
  struct Axis {
    ir::Subscript::Kind kind = ir::Subscript::Kind::Point;
    int tile_axis = 0;
    Reg extent{};
    Reg stride{};
    Reg start{};   ///< of a point or a span
    Reg limit{};   ///< of a span
    Regs indices;  ///< of a gather, by the registers of `layout`

    bool operator==(const Axis&) const = default;
  };
  DType type = DType::F32;
  ir::Shape shape;
  Layout layout;  ///< repeats no register
  Reg address{};
  std::vector<Axis> axes;
  std::optional<int> unit_axis;  ///< of the tensor, with stride 1, if the tile runs along it
  bool is_aligned = false;       ///< Its rows start at multiples of 16 bytes.
  bool read_only = false;
  Reg enabled{};  ///< Where this is false, nothing is touched.

  bool operator==(const TensorWindow&) const = default;
};

/// In aligned vectors where it can, and otherwise element by element.
Regs load_global(Emitter& e, const TensorWindow& window, const Regs& fill);
void store_global(Emitter& e, const TensorWindow& window, const Regs& values);
void update_global(Emitter& e, const TensorWindow& window, AtomicOp op, const Regs& values);
/// Gives the old elements, in the threads that own them. Only `Cas` has `expected` ones.
Regs fetch_and_update_global(Emitter& e, const TensorWindow& window, AtomicOp op, const Regs& values,
                             const Regs& expected);

/// Asks for one element of each thread's run of neighbours in memory, which brings the rest of its line.
void prefetch(Emitter& e, const TensorWindow& window, int contiguous_axis);

/// Starts copying the window, with zeros for fill, to `destination`, in aligned vectors of `width` elements.
void copy_async(Emitter& e, const TensorWindow& window, const SharedTile& destination, int width);

}  // namespace kiln::gpu
