#pragma once

// Positions in a tile that are known only at run time. Registers have no addresses, so these become selects.

#include "frontend/check/context.h"

namespace kiln::check {

/// The elements at `positions`, whose axes take the place of `axis`. One that is outside the tile gives 0.
Tile pick(Context& context, const Tile& tile, int axis, const Tile& positions);

/// True at the scalar `position` along `axis`, in a shape that broadcasts to `shape`.
Tile is_at(Context& context, const ir::Shape& shape, int axis, const Tile& position);

}  // namespace kiln::check
