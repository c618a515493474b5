#pragma once

#include <algorithm>
#include <optional>

#include "compiler/passes/strip_mine/op_axes.h"

namespace kiln::gradient {

/// The axis of each operand from which `axis` of the op's result is worked out, position by position.
inline std::optional<OpAxis> direction_of(const ir::Kernel& kernel, const ir::Op& op, int axis) {
  if (op.is<ir::Dot>() && op.as<ir::Dot>()->form == ir::Dot::Form::Plain) {
    const int from_end = kernel.type_of(op.result()).rank() - axis;
    const auto unless = [&](bool lacks_it) { return lacks_it ? std::nullopt : std::optional(axis); };
    return OpAxis{{unless(from_end == 1), unless(from_end == 2), axis}, axis};
  }
  const std::vector<OpAxis> directions = axes_of(kernel, op);
  const auto found = std::ranges::find(directions, axis, &OpAxis::results);
  return found != directions.end() ? std::optional(*found) : std::nullopt;
}

}  // namespace kiln::gradient
