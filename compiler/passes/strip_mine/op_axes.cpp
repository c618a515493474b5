#include "compiler/passes/strip_mine/op_axes.h"

#include "compiler/analysis/reshapes.h"

namespace kiln {
namespace {

std::optional<int> without(int axis, int dropped) {
  if (axis == dropped) return std::nullopt;
  return axis > dropped ? axis - 1 : axis;
}

// The direction that is `axis` of the op's own shape.
std::optional<OpAxis> direction(const ir::Kernel& kernel, const ir::Op& op, const ir::Shape& shape, int axis) {
  OpAxis along{{}, op.results.empty() ? std::nullopt : std::optional(axis)};
  for (const ir::Value operand : op.operands) {
    const ir::Shape& own = kernel.type_of(operand).shape;
    along.operands.push_back(own.size() == shape.size() && own[axis] == shape[axis] ? std::optional(axis)
                                                                                    : std::nullopt);
  }
  if (const auto* permute = op.as<ir::Permute>()) along.operands = {permute->axes[axis]};
  if (op.is<ir::Reshape>()) along.operands = {axis_after_reshape(shape, axis, kernel.type_of(op.source()).shape)};
  if (const auto* reduce = op.as<ir::Reduce>()) along.results = without(axis, reduce->axis);
  if (const auto* scan = op.as<ir::Scan>()) {
    if (scan->across || scan->axis == axis) return std::nullopt;
    for (std::size_t i = op.results.size(); i < op.operands.size(); ++i) along.operands[i] = without(axis, scan->axis);
  }
  if (op.is<ir::Gather>() && op.as<ir::Gather>()->axis == axis) along.operands[0].reset();
  const bool moves_elements = op.is<ir::Reshape>() || op.is<ir::Slice>() || op.is<ir::Insert>();
  if (moves_elements && !along.operands.back()) return std::nullopt;
  return along;
}

}  // namespace

std::vector<OpAxis> axes_of(const ir::Kernel& kernel, const ir::Op& op) {
  if (op.is<ir::Dot>() || op.is<ir::For>() || op.is<ir::If>() || op.is<ir::Print>()) return {};
  const ir::Shape& shape = kernel.type_of(op.results.empty() || op.is<ir::Reduce>() ? op.source() : op.result()).shape;
  std::vector<OpAxis> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::optional<OpAxis> along = shape[axis] > 1 ? direction(kernel, op, shape, axis) : std::nullopt;
    if (along) axes.push_back(*along);
  }
  return axes;
}

}  // namespace kiln
