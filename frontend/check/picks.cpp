#include "frontend/check/picks.h"

#include "frontend/check/numbers.h"
#include "frontend/check/scans.h"
#include "frontend/limits.h"

namespace kiln::check {
namespace {

using enum ScalarOp;

// A sum of bits, all of them 0 but one element's, leaves that as it was, even if it is NaN or -0.
Tile pick_one(Context& context, const Tile& tile, int axis, const Tile& position) {
  const DType type = tile.type.dtype;
  const DType word = is_float(type) ? unsigned_of_size(size_of(type)) : type;
  const Tile alone =
      select(context, is_at(context, tile.type.shape, axis, position), bitcast(context, tile, word), known(word, 0));
  return bitcast(context, cast(context, sum_along(context, alone, axis), word), type);
}

// A tree of selects, with a level for each bit of the positions.
Tile gather(Context& context, const Tile& tile, int axis, const Tile& positions) {
  const ir::Shape& shape = tile.type.shape;
  if (shape[axis] > limits::kGatheredExtent) {
    context.error("a gather from a tile takes an axis of at most {}, not {}; gather from a tensor or from scratch",
                  limits::kGatheredExtent, shape[axis]);
  }
  ir::Shape entry_shape = shape;
  entry_shape[axis] = 1;
  ir::Shape spread = entry_shape;
  spread.insert(spread.begin() + axis, positions.type.rank() - 1, 1);
  ir::Shape placed = positions.type.shape;
  placed.insert(placed.end(), tile.type.rank() - 1 - axis, 1);
  ir::Builder builder = context.builder_for(spread);
  const Tile index = widen(context, reshaped(context, positions, placed));

  std::vector<Tile> entries;
  std::vector<int> offsets(shape.size());
  for (; offsets[axis] < shape[axis]; ++offsets[axis])
    entries.push_back(context.tile(builder.reshape(builder.slice(*tile.value, offsets, entry_shape), spread)));
  const auto number = [](std::size_t value) { return literal(DType::I64, value); };
  for (std::size_t bit = 1; bit < entries.size(); bit *= 2) {
    const Tile is_set = apply(context, Ne, {apply(context, And, {index, number(bit)}), number(0)});
    for (std::size_t i = 0; i + bit < entries.size(); i += 2 * bit)
      entries[i] = select(context, is_set, entries[i + bit], entries[i]);
  }
  const Tile is_inside =
      apply(context, Lt, {cast(context, index, unsigned_of_size(size_of(index.type.dtype))), number(entries.size())});
  return select(context, is_inside, entries[0], known(tile.type.dtype, 0));
}

}  // namespace

Tile pick(Context& context, const Tile& tile, int axis, const Tile& positions) {
  return (positions.type.is_scalar() ? pick_one : gather)(context, tile, axis, positions);
}

Tile is_at(Context& context, const ir::Shape& shape, int axis, const Tile& position) {
  ir::Shape placed(shape.size() - axis, 1);
  placed[0] = shape[axis];
  ir::Builder builder = context.builder_for(placed);
  // One position is narrowed, so that each element is compared in 32 bits.
  const Tile wide = cast(context, position, DType::U64);
  const Tile narrow = cast(context, apply(context, Min, {wide, known(DType::U64, shape[axis])}), DType::I32);
  return apply(context, Eq, {context.tile(builder.reshape(builder.iota(shape[axis]), placed)), narrow});
}

}  // namespace kiln::check
