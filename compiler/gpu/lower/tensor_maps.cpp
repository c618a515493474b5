#include <algorithm>

#include "compiler/gpu/lower/lowering.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {
namespace {

using layout::Numbering;

constexpr int kStorePieceBytes = 2048;

// A tensor map lists the unit axis first.
std::vector<int> map_order(const TensorPlace& place) {
  std::vector<int> axes = {place.unit_axis};
  for (int axis = static_cast<int>(place.extents.size()) - 1; axis >= 0; --axis) {
    if (axis != place.unit_axis) axes.push_back(axis);
  }
  return axes;
}

// How many of the lowest bits of an axis are held within one warp, and divide the axis evenly.
int bits_within_warp(const Layout& layout, const ir::Shape& shape, int axis) {
  const auto held = static_cast<unsigned>(Numbering(shape).coordinate(~layout::span_of(layout.warps), axis));
  return std::min(std::countr_one(held), std::countr_zero(static_cast<unsigned>(shape[axis])));
}

}  // namespace

int Lowering::add_tensor_map(const ir::Op& op, const BoxAxes& axes, int width, int rows) {
  const TensorPlace& place = analysis_.host.tensors[op.access()->tensor];
  Formula& formula = analysis_.host.launch_plan.formula;
  TensorMap map{size_of(analysis_.access_type(op).dtype), place.address};
  map.swizzle_bytes = width * map.element_bytes < 32 ? 0 : width * map.element_bytes;
  for (const int axis : map_order(place)) {
    const ir::Subscript& subscript = op.access()->subscripts[axis];
    const bool is_outer = subscript.kind == ir::Subscript::Kind::Span && subscript.tile_axis == axes.outer;
    map.extents.push_back(place.extents[axis]);
    map.box.push_back(axis == place.unit_axis ? width : is_outer ? rows : 1);
    if (axis != place.unit_axis)
      map.byte_strides.push_back(formula.apply(ScalarOp::Mul, place.strides[axis], formula.integer(map.element_bytes)));
  }
  step_.tensor_maps.push_back(std::move(map));
  return function_.tensor_maps++;
}

Regs Lowering::box_coordinates(const ir::Op& op, const BoxAxes& axes, Reg column, Reg row) {
  constexpr std::int64_t kOutside = kCompactLimit + kCompactLimit / 2;  // as good as any start that is farther out
  const TensorPlace& place = analysis_.host.tensors[op.access()->tensor];
  Regs coordinates;
  for (const int axis : map_order(place)) {
    const ir::Subscript& subscript = op.access()->subscripts[axis];
    const bool is_outer = subscript.kind == ir::Subscript::Kind::Span && subscript.tile_axis == axes.outer;
    const Reg start = e_.convert(DType::I32, e_.clamp(scalar(op.operands[subscript.operand]), -kOutside, kOutside));
    coordinates.push_back(e_.add(start, axis == place.unit_axis ? column : is_outer ? row : e_.i32(0)));
  }
  return coordinates;
}

bool Lowering::store_by_tma(const ir::Op& op, const Layout& layout) {
  const std::optional<BoxAxes> axes = box_axes(analysis_, op);
  if (!axes || !axes->outer || layout.replica_bits() != 0 || !analysis_.is_only_access(op) ||
      !analysis_.never_overlaps_itself(op))
    return false;
  const ir::Type& type = analysis_.access_type(op);
  const Numbering numbering(type.shape);
  const int element_bytes = size_of(type.dtype);
  const int width = std::min(1 << bits_within_warp(layout, type.shape, axes->inner), 128 / element_bytes);
  const int rows =
      std::min(1 << bits_within_warp(layout, type.shape, *axes->outer), kStorePieceBytes / (width * element_bytes));
  const Element piece = numbering.element(axes->inner, width - 1) | numbering.element(*axes->outer, rows - 1);
  if (width * element_bytes < 32 || rows < 8 || (layout::span_of(layout.lanes) & ~piece) != 0) return false;

  const RegisterTile tile = read(op.operands[0], layout);
  const auto by_tma = [&] {
    send_pieces(op, *axes, tile, width, rows);
    return Regs{};
  };
  const auto by_threads = [&] {
    store_global(e_, window(op, layout), tile.regs);
    return Regs{};
  };
  e_.branch(is_clipped_by_tensor_alone(op), by_tma, by_threads);
  return true;
}

// TMA leaves out what is past the tensor's end, but knows no other limit, and cannot start below 0.
Reg Lowering::is_clipped_by_tensor_alone(const ir::Op& store) {
  const ir::TensorAccess& access = *store.access();
  Reg holds = e_.boolean(true);
  for (std::size_t axis = 0; axis < access.subscripts.size(); ++axis) {
    const ir::Subscript& subscript = access.subscripts[axis];
    const Reg start = scalar(store.operands[subscript.operand]);
    holds = e_.bit_and(holds, e_.less_equal(0, start));
    if (subscript.kind != ir::Subscript::Kind::Span) continue;
    const ir::Value limit = store.operands[subscript.operand + 1];
    if (limit == analysis_.kernel.tensors[access.tensor].extents[axis]) continue;
    holds = e_.bit_and(
        holds, e_.less_equal(analysis_.access_type(store).shape[subscript.tile_axis], e_.sub(scalar(limit), start)));
  }
  return holds;
}

// Each warp sends its own part, a piece at a time through two small buffers. So no warp waits for another, and the
// last pieces drain while the next iteration runs.
void Lowering::send_pieces(const ir::Op& op, const BoxAxes& axes, const RegisterTile& tile, int width, int rows) {
  const ir::Type& type = analysis_.access_type(op);
  const Numbering numbering(type.shape);
  const Layout& layout = tile.layout;
  const int element_bytes = size_of(type.dtype);
  const Element piece = numbering.element(axes.inner, width - 1) | numbering.element(*axes.outer, rows - 1);
  const layout::SharedLayout box = layout::tiled({rows, width}, 1, element_bytes);
  layout::SharedLayout shared{element_bytes};
  for (const Element bit : layout::bits_of(numbering.mask())) {
    const int place = numbering.coordinate(bit, *axes.outer) * width + numbering.coordinate(bit, axes.inner);
    shared.columns.push_back((bit & piece) != 0 ? box.offset(place) : 0);
  }
  const int piece_bytes = static_cast<int>(box.bytes());
  const int buffer = e_.allocate(
      {2 * piece_bytes * plan_.schedule.warps, 1024, true, fmt::format("the store at line {}", op.position.line)});
  const Reg own_buffers = e_.add(e_.address_of(buffer), e_.mul(e_.warp(), 2 * piece_bytes));
  const inst::TensorStore copy{add_tensor_map(op, axes, width, rows)};

  const Layout corners = layout::distinct(layout, piece);
  std::vector<int> pieces;
  for (int reg = 0; reg < corners.register_count(); ++reg) {
    if (!e_.is_false(is_in_shape(type.shape, corners, reg))) pieces.push_back(reg);
  }
  const Reg is_sender = e_.equal(e_.lane(), 0);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const Reg address = e_.add(own_buffers, static_cast<int>(i % 2) * piece_bytes);
    const int other_in_flight = i == 0 && pieces.size() % 2 == 1 ? 0 : 1;
    e_.when(is_sender, [&] { e_.emit(inst::Await{inst::Queue::TensorStore, other_in_flight, true}); });
    e_.barrier(inst::Barrier::Scope::Warp);
    Layout part = layout::distinct(layout, layout::span_of(corners.registers));
    part.origin = corners.element(pieces[i]);
    store_shared(e_, {type.dtype, shared, buffer, address, e_.i32(0)}, rename(tile, part), e_.boolean(true));
    e_.emit(inst::Fence{inst::Fence::Kind::AsyncProxy});
    e_.barrier(inst::Barrier::Scope::Warp);
    e_.when(is_sender, [&] {
      const Reg column = e_.coordinate(corners, numbering, axes.inner, pieces[i]);
      Regs operands = box_coordinates(op, axes, column, e_.coordinate(corners, numbering, *axes.outer, pieces[i]));
      operands.insert(operands.begin(), address);
      e_.when(e_.bit_and(is_active_, is_in_shape(type.shape, corners, pieces[i])), [&] { e_.emit(copy, operands); });
      e_.emit(inst::Commit{inst::Queue::TensorStore});
    });
  }
  stores_by_tma_ = true;
}

}  // namespace kiln::gpu
