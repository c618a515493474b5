#include "frontend/check/steps.h"

#include "frontend/check/numbers.h"
#include "frontend/limits.h"

namespace kiln::check {
namespace {

ir::Shape with_extent(ir::Shape shape, int axis, int extent) {
  shape[axis] = extent;
  return shape;
}

// The shape with its axis split into `count` runs of `run`, and the axis of a run.
std::pair<ir::Shape, int> in_runs(ir::Shape shape, const Steps& steps, int run) {
  int axis = steps.axis;
  if (std::ssize(shape) == limits::kTileRank) {
    const int merged = axis < 2 ? 2 : 0;
    shape[merged + 1] *= shape[merged];
    shape.erase(shape.begin() + merged);
    axis -= merged == 0 ? 1 : 0;
  }
  shape[axis] = steps.count;
  shape.insert(shape.begin() + axis + 1, run);
  return {shape, axis + 1};
}

}  // namespace

Tile take_steps(Context& context, const Tile& tile, const Steps& steps) {
  const ir::Type whole{tile.type.dtype, with_extent(tile.type.shape, steps.axis, steps.count * steps.step)};
  ir::Builder builder = context.builder_for(whole.shape);
  ir::Value x = *tile.value;
  if (whole != tile.type) {
    const ir::Value zeros = builder.broadcast(builder.literal(whole.dtype, 0), whole.shape);
    x = builder.value(ir::Insert{std::vector<int>(whole.shape.size())}, {zeros, x}, whole);
  }
  const auto [runs, axis] = in_runs(whole.shape, steps, steps.step);
  const ir::Value taken = builder.slice(
      builder.reshape(x, runs), with_extent(ir::Shape(runs.size()), axis, steps.phase), with_extent(runs, axis, 1));
  return context.tile(builder.reshape(taken, with_extent(whole.shape, steps.axis, steps.count)));
}

Tile spread_steps(Context& context, const Tile& part, const Steps& steps, int extent) {
  const ir::Shape whole = with_extent(part.type.shape, steps.axis, steps.count * steps.step);
  ir::Builder builder = context.builder_for(whole);
  const ir::Value firsts = builder.reshape(*part.value, in_runs(whole, steps, 1).first);
  const ir::Value repeated = builder.reshape(builder.broadcast(firsts, in_runs(whole, steps, steps.step).first), whole);
  return context.tile(builder.slice(repeated, std::vector<int>(whole.size()), with_extent(whole, steps.axis, extent)));
}

Tile is_on_step(Context& context, const ir::Shape& shape, const Steps& steps) {
  const ir::Shape along = with_extent(ir::Shape(shape.size(), 1), steps.axis, shape[steps.axis]);
  const Tile positions = reshaped(context, context.tile(context.builder().iota(shape[steps.axis])), along);
  const Tile phases = apply(context, ScalarOp::Mod, {positions, known(DType::I32, steps.step)});
  return apply(context, ScalarOp::Eq, {phases, known(DType::I32, steps.phase)});
}

}  // namespace kiln::check
