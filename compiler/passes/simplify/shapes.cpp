#include <algorithm>
#include <functional>

#include "compiler/ir/operands.h"
#include "compiler/passes/simplify/folds.h"

namespace kiln::simplifier {
namespace {

using ir::Op;
using ir::Shape;

// How far a slice looks back through inserts that miss it. This keeps the cost of a long chain in step with it.
constexpr int kInsertsSearched = 64;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Shape permuted(const Shape& shape, const std::vector<int>& axes) {
  Shape result;
  for (const int axis : axes) result.push_back(shape[axis]);
  return result;
}

enum class Overlap : std::uint8_t { None, Some, All };

// How much of a window lies in the part that `insert` puts in.
Overlap overlap(const Numbering& ops, const Op& insert, const std::vector<int>& offsets, const Shape& shape) {
  const Shape part = ops.type_of(ir::InsertOp(insert).part()).shape;
  Overlap result = Overlap::All;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const int first = offsets[axis] - insert.as<ir::Insert>()->offsets[axis];
    if (first >= part[axis] || first + shape[axis] <= 0) return Overlap::None;
    if (first < 0 || first + shape[axis] > part[axis]) result = Overlap::Some;
  }
  return result;
}

}  // namespace

Value unrepeated(const Numbering& ops, Value x) {
  const Op* repeat = ops.made_by<ir::Broadcast>(x);
  return repeat != nullptr && ops.is_scalar(repeat->source()) ? repeat->source() : x;
}

Value broadcast(Numbering& ops, Value x, const Shape& shape) {
  const ir::Type type = ops.type_of(x);
  if (type.shape == shape) return x;
  if (const Op* inner = ops.made_by<ir::Broadcast>(x)) x = inner->source();
  return ops.make(ir::Broadcast{}, {x}, {type.dtype, shape});
}

Value reshape(Numbering& ops, Value x, const Shape& shape) {
  if (const Op* inner = ops.made_by<ir::Reshape>(x)) x = inner->source();
  const ir::Type type = ops.type_of(x);
  if (type.shape == shape) return x;
  if (ops.is_scalar(unrepeated(ops, x))) return broadcast(ops, unrepeated(ops, x), shape);
  // Axes of extent 1 come and go before a broadcast, where the tile is smaller.
  if (const Op* inner = ops.made_by<ir::Broadcast>(x);
      inner != nullptr && without_ones(type.shape) == without_ones(shape)) {
    const Shape source = ops.type_of(inner->source()).shape;
    Shape before = shape;
    std::size_t axis = 0;
    for (int& extent : before) {
      if (extent == 1) continue;
      while (type.shape[axis] == 1) ++axis;
      extent = source[axis++];
    }
    return broadcast(ops, reshape(ops, inner->source(), before), shape);
  }
  return ops.make(ir::Reshape{}, {x}, {type.dtype, shape});
}

Value permute(Numbering& ops, Value x, std::vector<int> axes) {
  if (const Op* inner = ops.made_by<ir::Permute>(x)) {
    axes = permuted(inner->as<ir::Permute>()->axes, axes);
    x = inner->source();
  }
  const ir::Type type = ops.type_of(x);
  const Shape shape = permuted(type.shape, axes);
  std::vector<int> moved = axes;
  std::erase_if(moved, [&](int axis) { return type.shape[axis] == 1; });
  if (std::ranges::is_sorted(moved)) return reshape(ops, x, shape);
  if (const Op* inner = ops.made_by<ir::Broadcast>(x)) {
    const Value source = inner->source();
    return broadcast(ops, ops.is_scalar(source) ? source : permute(ops, source, axes), shape);
  }
  return ops.make(ir::Permute{std::move(axes)}, {x}, {type.dtype, shape});
}

Value slice(Numbering& ops, Value x, std::vector<int> offsets, const Shape& shape) {
  for (int searched = 0; searched < kInsertsSearched; ++searched) {
    const Op* insert = ops.made_by<ir::Insert>(x);
    const Overlap covered = insert != nullptr ? overlap(ops, *insert, offsets, shape) : Overlap::Some;
    if (covered == Overlap::Some) break;
    x = insert->operands[covered == Overlap::All ? 1 : 0];
    if (covered == Overlap::All)
      std::ranges::transform(offsets, insert->as<ir::Insert>()->offsets, offsets.begin(), std::minus{});
  }
  if (const Op* inner = ops.made_by<ir::Slice>(x)) {
    std::ranges::transform(offsets, inner->as<ir::Slice>()->offsets, offsets.begin(), std::plus{});
    x = inner->source();
  }
  const ir::Type type = ops.type_of(x);
  if (type.shape == shape) return x;
  if (const Op* inner = ops.made_by<ir::Broadcast>(x)) {
    Shape before = ops.type_of(inner->source()).shape;
    for (std::size_t axis = 0; axis < before.size(); ++axis) {
      if (before[axis] == 1) offsets[axis] = 0;
      before[axis] = std::min(before[axis], shape[axis]);
    }
    return broadcast(ops, before.empty() ? inner->source() : slice(ops, inner->source(), offsets, before), shape);
  }
  return ops.make(ir::Slice{std::move(offsets)}, {x}, {type.dtype, shape});
}

}  // namespace kiln::simplifier
