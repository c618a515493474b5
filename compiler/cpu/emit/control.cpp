#include <algorithm>

#include "compiler/cpu/emit/emit.h"
#include "compiler/ir/operands.h"

namespace kiln::cpu {
namespace {

// Whether `next` is made from `current` position by position, and nothing else reads `current`.
bool updates_in_place(const Plan& plan, const ir::Region& body, ir::Value current, ir::Value next) {
  for (const ir::Op& op : body.ops) {
    if (current == next) break;
    const bool continues = op.is<ir::Elementwise>() ? std::ranges::count(op.operands, current) != 0
                           : op.is<ir::Dot>()       ? ir::DotOp(op).accumulator() == current
                                                    : op.is<ir::Insert>() && ir::InsertOp(op).whole() == current;
    if (continues && plan.defs.users(current).size() == 1) current = op.result();
  }
  return current == next;
}

// A tile that a loop carries. Unless it is updated in place, it goes back and forth between two buffers.
struct CarriedTile {
  std::size_t position;  // among the loop's results
  View view;
  std::optional<std::size_t> buffers;  // where the two addresses are among the carried scalars

  View current(const Vecs& scalars) const { return buffer(scalars, 0); }
  View next(const Vecs& scalars) const { return buffer(scalars, 1); }
  View buffer(const Vecs& scalars, std::size_t which) const {
    return buffers ? View{scalars[*buffers + which], view.type, view.strides} : view;
  }
};

std::vector<std::size_t> positions_of_scalars(const Frame& frame, const ir::Op& op) {
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    if (frame.type_of(op.results[i]).is_scalar()) positions.push_back(i);
  }
  return positions;
}

// Emits a region whose yielded tiles go to `homes`, and gives its yielded scalars.
Vecs emit_region(Frame& frame, const ir::Op& op, const ir::Region& region,
                 const std::vector<std::optional<View>>& homes) {
  for (std::size_t i = 0; i < homes.size(); ++i) {
    if (homes[i] && frame.plan.defs.region(region.yields[i]) == &region) frame.offer_home(region.yields[i], *homes[i]);
  }
  emit_ops(frame, region);
  Vecs scalars;
  for (std::size_t i = 0; i < homes.size(); ++i) {
    if (homes[i]) {
      frame.copy(region.yields[i], *homes[i], frame.plan[op.results[i]].lane_axis);
    } else {
      scalars.push_back(frame.scalar(region.yields[i]));
    }
  }
  return scalars;
}

std::vector<CarriedTile> start_carried_tiles(Frame& frame, const ir::Op& op, Vecs& scalars) {
  const ir::Region& body = op.body();
  std::vector<CarriedTile> tiles;
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    const ir::Type& type = frame.type_of(op.results[i]);
    if (type.is_scalar()) continue;
    const int axis = frame.plan[op.results[i]].lane_axis;
    CarriedTile& tile = tiles.emplace_back(CarriedTile{i, frame.memory.allocate(type, axis)});
    frame.copy(ir::LoopOp(op).init(i), tile.view, axis);
    if (updates_in_place(frame.plan, body, ir::LoopOp(op).carried(i), body.yields[i])) continue;
    tile.buffers = scalars.size();
    scalars.insert(scalars.end(), {tile.view.address, frame.memory.allocate(type, axis).address});
  }
  return tiles;
}

}  // namespace

void emit_for(Frame& frame, const ir::Op& op) {
  const ir::Region& body = op.body();
  const std::vector<std::size_t> positions = positions_of_scalars(frame, op);
  Vecs first;
  for (const std::size_t i : positions) first.push_back(frame.scalar(ir::LoopOp(op).init(i)));
  const std::vector<CarriedTile> tiles = start_carried_tiles(frame, op, first);

  const auto bind = [&](std::span<const ir::Value> values, const Vecs& scalars) {
    for (std::size_t i = 0; i < positions.size(); ++i) frame.bind(values[positions[i]], scalars[i]);
    for (const CarriedTile& tile : tiles) frame.bind(values[tile.position], tile.current(scalars));
  };
  const auto iterate = [&](const Vec& index, const Vecs& scalars) {
    std::vector<std::optional<View>> homes(op.results.size());
    for (const CarriedTile& tile : tiles) homes[tile.position] = tile.next(scalars);
    Vecs next;
    frame.memory.borrow([&] {
      frame.bind(ir::LoopOp(op).index(), index);
      bind(std::span(body.parameters).subspan(1), scalars);
      next = emit_region(frame, op, body, homes);
    });
    for (const CarriedTile& tile : tiles) {
      if (tile.buffers) next.insert(next.end(), {tile.next(scalars).address, tile.current(scalars).address});
    }
    return next;
  };
  const auto goes_on = ir::leaves_early(op) ? std::optional(positions.size() - 1) : std::nullopt;
  bind(op.results, frame.builder.loop(frame.scalar(ir::LoopOp(op).count()), first, iterate, goes_on));
}

void emit_if(Frame& frame, const ir::Op& op) {
  std::vector<std::optional<View>> homes;
  for (const ir::Value result : op.results) {
    const ir::Type& type = frame.type_of(result);
    homes.push_back(type.is_scalar() ? std::nullopt
                                     : std::optional(frame.memory.allocate(type, frame.plan[result].lane_axis)));
  }
  const auto take = [&](int way) {
    Vecs scalars;
    frame.memory.borrow([&] { scalars = emit_region(frame, op, op.regions[way], homes); });
    return scalars;
  };

  const Vecs scalars =
      frame.builder.branch(frame.scalar(ir::IfOp(op).condition()), [&] { return take(0); }, [&] { return take(1); });
  auto scalar = scalars.begin();
  for (std::size_t i = 0; i < homes.size(); ++i) {
    homes[i] ? frame.bind(op.results[i], *homes[i]) : frame.bind(op.results[i], *scalar++);
  }
}

}  // namespace kiln::cpu
