#pragma once

#include "compiler/gpu/lower/emit/global_memory.h"

namespace kiln::gpu {

/// The address and the mask of each register of a window. Addresses are 64 bits wide, and what they are made of is as
/// narrow as its range.
class Addressing {
 public:
  struct Place {
    Reg address{};
    std::int64_t offset = 0;
    Reg inside{};
  };

  /// A place as the tile's corner, and the offsets from there of the thread and of the register.
  struct Displaced {
    Reg corner{};
    Reg own{};
    Reg common{};
  };

  /// With `is_rare`, nothing that depends on the thread is worked out ahead of this block.
  Addressing(Emitter& e, const TensorWindow& window, bool is_rare = false);

  /// With a `run`, it is inside if any of that many elements from there along memory is.
  Place place(int reg, int run = 1);

  /// Of a window with no gather: whether every place is less than 2 GiB past the corner.
  Reg is_near_corner();
  /// If it is: the address of `place(reg)`.
  Displaced displaced(int reg);

  /// The most elements that are side by side both in registers and in aligned memory, and divide the tile's extent.
  int whole_vector_width() const;
  /// The registers of each vector, in the order of memory.
  std::vector<std::vector<int>> vectors(int width) const;
  /// Whether each vector is aligned, and either all inside or all outside.
  Reg vectors_are_whole(int width);
  /// How many elements of the vector at `reg` come before the end.
  Reg elements_left(int reg, int width);

 private:
  // Along one axis of the tile, as `i32`: the positions from `first` to `end` count, and `thread` is this thread's.
  struct Bounds {
    Reg first{};
    Reg end{};
    Reg thread{};
  };

  const TensorWindow::Axis& vector_axis() const { return window_.axes[*window_.unit_axis]; }
  Reg is_multiple(Reg value, int width) { return e_.equal(e_.bit_and(value, width - 1), 0); }
  Reg starts_aligned(int width);
  Reg advance(Reg address, const TensorWindow::Axis& axis, Reg index);
  Reg in_tensor(const TensorWindow::Axis& axis, Reg index);
  void bound_span(const TensorWindow::Axis& axis);
  bool gathers_whole_vectors(int width) const;

  Emitter& e_;
  const TensorWindow& window_;
  layout::Numbering numbering_;
  Reg base_;
  Reg inside_;
  std::vector<Bounds> bounds_;
};

}  // namespace kiln::gpu
