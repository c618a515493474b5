#pragma once

// What planning and emitting both ask of an op.

#include <optional>
#include <vector>

#include "compiler/cpu/plan/plan.h"

namespace kiln::cpu {

/// For an op that only renames the positions of a tile: by axis of the result, the axis of the operand that it walks,
/// or `kNoAxis` where the operand stays at 0.
std::optional<std::vector<int>> renamed_axes(const ir::Kernel& kernel, const ir::Op& op);

/// The axis of the accessed tile along which the tensor is, or most likely is, contiguous.
int contiguous_axis(const Plan& plan, const ir::Op& access);
/// The axes of that tile which form a box in the tensor wherever the others stand. The others take a loop.
std::vector<int> box_axes(const Plan& plan, const ir::Op& access);
/// The axis along which that tile is contiguous on its way to or from the tensor.
int staged_axis(const Plan& plan, const ir::Op& access);
/// The axis of that tile along which it moves from one trip of the innermost loop to the next, if it is just one.
int moving_axis(const Plan& plan, const ir::Op& access);

/// A dot keeps rows of its result in registers, a few vectors to a row. Each step of the depth loads vectors of the
/// wide operand and repeats single elements of the narrow one. Either of a and b may be the wide one.
struct DotRoles {
  ir::Value wide;
  ir::Value narrow;
  int column_axis;  ///< of the result and of `wide`, and the depth of `narrow`
  int row_axis;     ///< of the result and of `narrow`, and the depth of `wide`
};
DotRoles roles_of(const Plan& plan, const ir::Op& dot);

int last_long_axis(const ir::Shape& shape);
/// Where `axis` stands once `dropped` is gone.
int axis_without(int axis, int dropped);

/// About how many instructions one vector takes.
int weight_of(ScalarOp op);
int weight_of(const ir::Region& combiner);

}  // namespace kiln::cpu
