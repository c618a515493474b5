#pragma once

// Loads and stores of tensors, and parts of tiles.

#include <optional>
#include <vector>

#include "frontend/check/context.h"

namespace kiln::check {

/// An index of a subscript, or an argument of a call.
struct Item {
  StaticValue static_value;
  ir::Position position;
  std::string_view label;
};
using Items = std::vector<Item>;

Tile load(Context& context, const Tensor& tensor, const Items& indices, const std::optional<Tile>& fill = {});
void store(Context& context, const Tensor& tensor, const Items& indices, const Tile& value);
/// Gives the old elements. Only `Cas` reads `expected`.
Tile update(Context& context, const Tensor& tensor, const Items& indices, AtomicOp op, const Tile& value,
            const Tile& expected);

Tile extract(Context& context, const Tile& tile, const Items& indices);
/// `tile`, with `part` in place of what `extract` would give.
Tile replace(Context& context, const Tile& tile, const Items& indices, const Tile& part, int first_span);

/// The position in a tuple of `size` that `indices` name.
std::size_t position_in_tuple(Context& context, std::size_t size, const Items& indices);

}  // namespace kiln::check
