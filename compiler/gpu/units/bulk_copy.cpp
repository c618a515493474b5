#include "compiler/gpu/units/bulk_copy.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/gpu/lower/emit/convert.h"

namespace kiln::gpu {
namespace {

using layout::Numbering;

Regs box_coordinates(Emitter& e, const BulkAccess& access, const Regs& starts, Reg column, Reg row) {
  constexpr std::int64_t kOutside = kCompactLimit + kCompactLimit / 2;  // as good as any start that is farther out
  Regs coordinates;
  for (const int axis : access.axes) {
    const Reg start = e.convert(DType::I32, e.clamp(starts[axis], -kOutside, kOutside));
    coordinates.push_back(e.add(start, axis == access.axes[0] ? column : axis == access.outer ? row : e.i32(0)));
  }
  return coordinates;
}

}  // namespace

BulkAccess describe_access(const CopyEngine& engine, const ir::TensorAccess& access, DType type, Boxes boxes,
                           Host& host, LaunchStep& launch) {
  const TensorPlace& place = host.tensors[access.tensor];
  BulkAccess bulk{.engine = &engine,
                  .boxes = std::move(boxes),
                  .descriptor = static_cast<int>(launch.tensor_maps.size()),
                  .axes = {place.unit_axis}};
  for (int axis = static_cast<int>(place.extents.size()) - 1; axis >= 0; --axis) {
    const ir::Subscript& subscript = access.subscripts[axis];
    if (axis != place.unit_axis) bulk.axes.push_back(axis);
    if (subscript.kind != ir::Subscript::Kind::Span || axis == place.unit_axis) continue;
    if (subscript.tile_axis == bulk.boxes.outer_axis) {
      bulk.outer = axis;
    } else {
      bulk.planes.emplace_back(axis, subscript.tile_axis);
    }
  }

  Formula& formula = host.launch_plan.formula;
  // A parameter's variant says that it is not empty. Scratch may be, and the driver would refuse its map.
  for (const Expr extent : place.is_scratch ? place.extents : std::vector<Expr>{}) {
    if (host.range(extent).min > 0) continue;
    const Expr is_zero = formula.apply(ScalarOp::Eq, DType::Bool, {extent, formula.integer(0)});
    bulk.is_empty = bulk.is_empty ? formula.apply(ScalarOp::Or, *bulk.is_empty, is_zero) : is_zero;
  }
  const auto choose = [&](Expr value, Expr if_empty) {
    return bulk.is_empty ? formula.apply(ScalarOp::Select, DType::I64, {*bulk.is_empty, if_empty, value}) : value;
  };
  const auto or_if_empty = [&](Expr value, std::int64_t other) { return choose(value, formula.integer(other)); };
  TensorMap map{size_of(type), place.address};
  // The hardware faults on a map of no memory, even for a box that lies outside it.
  if (bulk.is_empty) {
    const Expr row =
        host.reserve_workspace(or_if_empty(formula.integer(0), std::int64_t{kVectorBytes} * size_of(type)));
    map.address = choose(place.address, row);
  }
  const int row_bytes = bulk.boxes.width * map.element_bytes;
  map.swizzle_bytes = row_bytes < 32 ? 0 : row_bytes;
  for (const int axis : bulk.axes) {
    map.extents.push_back(or_if_empty(place.extents[axis], axis == place.unit_axis ? kVectorBytes : 1));
    map.box.push_back(axis == place.unit_axis ? bulk.boxes.width : axis == bulk.outer ? bulk.boxes.rows : 1);
    if (axis == place.unit_axis) continue;
    const Expr bytes = formula.apply(ScalarOp::Mul, place.strides[axis], formula.integer(map.element_bytes));
    map.byte_strides.push_back(or_if_empty(bytes, layout::kSwizzlePeriod));
  }
  launch.tensor_maps.push_back(std::move(map));
  return bulk;
}

void prefetch_descriptors(Emitter& e, int count) {
  for (int map = 0; map < count; ++map) e.emit(inst::PrefetchTensorMap{map});
}

void start_bulk_load(Emitter& e, const BulkAccess& access, const BulkLoad& load) {
  const Boxes& boxes = access.boxes;
  const Numbering numbering(load.shape);
  const int sharers = boxes.multicast ? load.cluster : 1;
  const auto multicast = static_cast<std::uint16_t>(boxes.multicast ? (1 << sharers) - 1 : 0);
  std::vector<Regs> copies;
  for (std::size_t first = 0; first < boxes.corners.size(); first += sharers) {
    const auto of_own_box = [&](const auto& property) {
      Regs choices;
      for (int rank = 0; rank < sharers; ++rank) choices.push_back(e.i32(property(boxes.corners[first + rank])));
      return choose(e, choices, e.mod(e.block_x(), load.cluster));
    };
    const Reg column = of_own_box([&](Element corner) { return numbering.coordinate(corner, boxes.inner_axis); });
    const Reg row = of_own_box(
        [&](Element corner) { return boxes.outer_axis ? numbering.coordinate(corner, *boxes.outer_axis) : 0; });
    const Reg offset = of_own_box([&](Element corner) { return boxes.offset(load.destination.layout, corner); });
    Regs operands = box_coordinates(e, access, load.starts, column, row);
    for (const auto& [axis, tile_axis] : access.planes) {
      Reg& coordinate = operands[std::ranges::find(access.axes, axis) - access.axes.begin()];
      coordinate =
          e.add(coordinate, of_own_box([&](Element corner) { return numbering.coordinate(corner, tile_axis); }));
    }
    operands.insert(operands.begin(), {e.add(load.destination.address, offset), load.mbarrier});
    copies.push_back(std::move(operands));
  }
  const auto start_copies = [&](bool streaming) {
    for (const Regs& operands : copies) e.emit(inst::TensorLoad{access.descriptor, multicast, streaming}, operands);
    return Regs{};
  };
  e.branch(load.is_seldom_read, [&] { return start_copies(true); }, [&] { return start_copies(false); });
}

// Each warp sends its own part, a piece at a time through two small buffers. So no warp waits for another, and the
// last pieces drain while the next iteration runs.
void start_bulk_store(Emitter& e, const BulkAccess& access, const ir::Shape& shape, const Regs& starts,
                      const RegisterTile& tile, Reg enabled, StoreBuffers& buffers) {
  const Boxes& boxes = access.boxes;
  const DType type = e.type_of(tile.regs[0]);
  const Numbering numbering(shape);
  const Element piece =
      numbering.element(boxes.inner_axis, boxes.width - 1) | numbering.element(*boxes.outer_axis, boxes.rows - 1);
  const layout::SharedLayout box = layout::tiled({boxes.rows, boxes.width}, 1, size_of(type));
  layout::SharedLayout shared{size_of(type)};
  for (const Element bit : layout::bits_of(numbering.mask())) {
    const int place =
        numbering.coordinate(bit, *boxes.outer_axis) * boxes.width + numbering.coordinate(bit, boxes.inner_axis);
    shared.columns.push_back((bit & piece) != 0 ? box.offset(place) : 0);
  }
  const Layout corners = layout::distinct(tile.layout, piece);
  std::vector<int> pieces;
  for (int reg = 0; reg < corners.register_count(); ++reg) {
    if (!e.is_false(e.is_in_shape(shape, corners, reg))) pieces.push_back(reg);
  }
  const int piece_bytes = static_cast<int>(box.bytes());
  const auto allocate = [&] {
    return e.allocate({.bytes = 2 * piece_bytes << e.threads.warp_bits,
                       .alignment = layout::kSwizzlePeriod,
                       .permanent = true,
                       .purpose = fmt::format("the store at line {}", e.position.line)});
  };
  // An even count of pieces ends in the second buffer, so another such store can go on in the first.
  const bool can_share = pieces.size() % 2 == 0;
  if (can_share && !buffers.contains(piece_bytes)) buffers[piece_bytes] = allocate();
  const int buffer = can_share ? buffers.at(piece_bytes) : allocate();
  const Reg warp_offset = e.mul(e.warp(), 2 * piece_bytes);
  const Reg own_buffers = e.add(e.address_of(buffer), warp_offset);
  const Reg is_sender = e.equal(e.lane(), 0);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const Reg address = e.add(own_buffers, static_cast<int>(i % 2) * piece_bytes);
    const int other_in_flight = i == 0 && pieces.size() % 2 == 1 ? 0 : 1;
    e.when(is_sender, [&] { e.emit(inst::Await{inst::Queue::TensorStore, other_in_flight, true}); });
    e.barrier(inst::Barrier::Scope::Warp);
    Layout part = layout::distinct(tile.layout, layout::span_of(corners.registers));
    part.origin = corners.element(pieces[i]);
    store_shared(e, {type, shared, buffer, address, e.i32(0)}, rename(tile, part), e.boolean(true));
    e.emit(inst::Fence{inst::Fence::Kind::AsyncProxy});
    e.barrier(inst::Barrier::Scope::Warp);
    e.when(is_sender, [&] {
      const Reg column = e.coordinate(corners, numbering, boxes.inner_axis, pieces[i]);
      Regs operands =
          box_coordinates(e, access, starts, column, e.coordinate(corners, numbering, *boxes.outer_axis, pieces[i]));
      operands.insert(operands.begin(), address);
      e.when(e.bit_and(enabled, e.is_in_shape(shape, corners, pieces[i])),
             [&] { e.emit(inst::TensorStore{access.descriptor}, operands); });
      e.emit(inst::Commit{inst::Queue::TensorStore});
    });
  }
}

void await_bulk_stores(Emitter& e) {
  e.when(e.equal(e.lane(), 0), [&] { e.emit(inst::Await{inst::Queue::TensorStore, 0, true}); });
}

}  // namespace kiln::gpu
