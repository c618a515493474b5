#pragma once

// What planning and emitting both ask of an op.

#include <optional>
#include <vector>

#include "compiler/cpu/plan/plan.h"

namespace kiln::cpu {

/// For an op that only renames the positions of a tile: by axis of the result, the axis of the operand that it walks,
/// or `kNoAxis` where the operand stays at 0.
std::optional<std::vector<int>> renamed_axes(const ir::Kernel& kernel, const ir::Op& op);

/// Whether it is a reshape that does more than that, and so goes through memory.
bool is_row_major_copy(const ir::Kernel& kernel, const ir::Op& op);

/// The axis along which such a reshape reads its operand. Where a last axis of a few elements is not the operand's walk
/// axis and the one before it is, vectors along that one are interleaved.
int reshape_axis(const Plan& plan, ir::Value operand);

/// The axis of the accessed tile along which the tensor is, or most likely is, contiguous.
int contiguous_axis(const Plan& plan, const ir::Op& access);
/// The axes of that tile which form a box in the tensor wherever the others stand. The others take a loop.
std::vector<int> box_axes(const Plan& plan, const ir::Op& access);
/// The axis along which that tile is contiguous on its way to or from the tensor.
int staged_axis(const Plan& plan, const ir::Op& access);
/// The axis of that tile along which it moves from one trip of the innermost loop to the next, if it is just one.
int moving_axis(const Plan& plan, const ir::Op& access);

/// Short rows are whole pieces of `kRowPiece` positions, which no vector straddles. Up to `kUnrolledRow` positions,
/// their code has no loop along them.
inline constexpr int kRowPiece = 16;
inline constexpr int kUnrolledRow = 32;
/// Whether the op reduces one tile along its lanes, in any order, and has many short rows. Those are folded together.
bool has_short_rows(const Plan& plan, const ir::Op& op);

/// Whether the elements of a load lie apart in its tensor along every axis, as one field of many records does.
bool is_strided(const Plan& plan, const ir::Op& load);
/// For a load by which a matrix-vector product walks along a few rows, while its `parallel` goes on to the next few:
/// the axis of the tensor that numbers those rows. Otherwise `kNoAxis`.
int streamed_rows_axis(const Plan& plan, const ir::Op& load);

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
