#pragma once

// Positions in a tile that are known only at run time.

#include "frontend/check/context.h"

namespace kiln::check {

/// Axes, in rising order, each with its positions.
using Picks = std::vector<std::pair<int, Tile>>;

/// The elements at those positions, or 0 for what is outside the tile. The tiles of positions broadcast together, and
/// their axes take the place of the ones that they index.
Tile pick(Context& context, Tile tile, const Picks& picks);

/// True at the scalar `position` along `axis`, in a shape that broadcasts to `shape`.
Tile is_at(Context& context, const ir::Shape& shape, int axis, const Tile& position);

}  // namespace kiln::check
