#include "frontend/check/picks.h"

#include <functional>
#include <numeric>

#include "frontend/check/numbers.h"
#include "frontend/check/scans.h"

namespace kiln::check {
namespace {

using enum ScalarOp;

// A sum of bits, all of them 0 but one element's, leaves that as it was, even if it is NaN or -0.
Tile pick_one(Context& context, const Tile& tile, int axis, const Tile& position) {
  const DType type = tile.type.dtype;
  const DType word = is_float(type) ? bits_type(type) : type;
  const Tile alone =
      select(context, is_at(context, tile.type.shape, axis, position), bitcast(context, tile, word), known(word, 0));
  return bitcast(context, cast(context, sum_along(context, alone, axis), word), type);
}

// One position along the axes from `axis` on, taken as one, and whether it is inside them all.
std::pair<Tile, Tile> row_major(Context& context, const ir::Shape& shape, int axis,
                                const std::vector<Tile>& positions) {
  Tile place = known(DType::I32, 0);
  Tile is_inside = known_bool(true);
  for (const Tile& given : positions) {
    const Tile position = widen(context, given);
    const Tile extent = literal(DType::I64, shape[axis++]);
    const Tile is_below = apply(context, Lt, {cast(context, position, bits_type(position.type.dtype)), extent});
    is_inside = apply(context, And, {is_inside, is_below});
    const Tile narrow = cast(context, position, DType::I32);
    place = apply(context, Add, {apply(context, Mul, {place, extent}), narrow});
  }
  return {select(context, is_inside, place, known(DType::I32, 0)), is_inside};
}

// `positions` are for the axes from `axis` on.
Tile gather(Context& context, const Tile& tile, int axis, const std::vector<Tile>& positions) {
  const auto [place, is_inside] = row_major(context, tile.type.shape, axis, positions);
  const auto first = tile.type.shape.begin() + axis;
  const auto end = first + std::ssize(positions);
  const auto around = [&](const ir::Shape& middle) {
    ir::Shape shape(tile.type.shape.begin(), first);
    shape.insert(shape.end(), middle.begin(), middle.end());
    shape.insert(shape.end(), end, tile.type.shape.end());
    return shape;
  };
  ir::Shape entries(place.type.shape.size(), 1);
  entries.back() = std::accumulate(first, end, 1, std::multiplies());
  ir::Shape placed = place.type.shape;
  placed.insert(placed.end(), tile.type.shape.end() - end, 1);

  const ir::Type result{tile.type.dtype, around(place.type.shape)};
  const Tile table = reshaped(context, tile, around(entries));
  const Tile everywhere = broadcast_to(context, reshaped(context, place, placed), result.shape);
  const ir::Value gathered =
      context.builder().value(ir::Gather{axis + place.type.rank() - 1}, {*table.value, *everywhere.value}, result);
  return select(context, reshaped(context, is_inside, placed), context.tile(gathered), known(result.dtype, 0));
}

}  // namespace

Tile pick(Context& context, Tile tile, const Picks& picks) {
  std::vector<Tile> gathers;
  int first = 0;
  int dropped = 0;
  for (const auto& [axis, position] : picks) {
    if (position.type.is_scalar()) {
      tile = pick_one(context, tile, axis - dropped++, position);
      continue;
    }
    if (gathers.empty()) first = axis - dropped;
    if (axis - dropped != first + std::ssize(gathers))
      context.error("the integer tiles that index a tile stand side by side; `permute` brings their axes together");
    gathers.push_back(position);
  }
  return gathers.empty() ? tile : gather(context, tile, first, gathers);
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
