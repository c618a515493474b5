#pragma once

// Every nth element along an axis of a tile, by reshapes and slices, which seldom move anything between threads.

#include "frontend/check/context.h"

namespace kiln::check {

/// The positions `phase`, `phase + step` and so on, `count` of them.
struct Steps {
  int axis = 0;
  int phase = 0;
  int step = 1;
  int count = 0;
};

Tile take_steps(Context& context, const Tile& tile, const Steps& steps);
/// An axis of `extent`, in which each element of `part` is repeated over its step.
Tile spread_steps(Context& context, const Tile& part, const Steps& steps, int extent);
/// True at the positions, in a shape that broadcasts to `shape`.
Tile is_on_step(Context& context, const ir::Shape& shape, const Steps& steps);

}  // namespace kiln::check
