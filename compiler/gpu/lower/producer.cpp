#include <algorithm>

#include "compiler/gpu/emit/convert.h"
#include "compiler/gpu/lower/lowering.h"
#include "runtime/fail.h"

namespace kiln::gpu {
namespace {

using layout::Numbering;

constexpr int kMbarrierBytes = 8;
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

void Lowering::set_up_rings() {
  const int stages = plan_.schedule.stages;
  ir::walk(plan_.block->regions[0], [&](const ir::Op& op) {
    const auto pipeline = plan_.pipelines.find(&op);
    if (pipeline == plan_.pipelines.end() || !pipeline->second.by_producer) return;
    const int buffer = e_.allocate({std::int64_t{stages} * pipeline->second.stage_bytes, 1024, true,
                                    fmt::format("{} stages of the loop at line {}", stages, op.position.line)});
    const Reg full = e_.address_of(e_.allocate({2 * stages * kMbarrierBytes, kMbarrierBytes, true, "barriers"}));
    rings_.push_back({&op, buffer, e_.address_of(buffer), full, e_.add(full, stages * kMbarrierBytes),
                      e_.declare(e_.i32(0)), e_.declare(e_.i32(0))});
  });
  e_.when(e_.equal(e_.thread(), 0), [&] {
    for (const Ring& ring : rings_) {
      for (int stage = 0; stage < stages; ++stage) {
        e_.emit(inst::MbarrierInit{1}, {e_.add(ring.full, stage * kMbarrierBytes)});
        e_.emit(inst::MbarrierInit{plan_.schedule.warps * function_.cluster},
                {e_.add(ring.empty, stage * kMbarrierBytes)});
      }
    }
    e_.emit(inst::Fence{inst::Fence::Kind::MbarrierInit});
  });
  e_.barrier(function_.cluster > 1 ? inst::Barrier::Scope::Cluster : inst::Barrier::Scope::Block);
}

Lowering::Ring& Lowering::ring_of(const ir::Op& loop) { return *std::ranges::find(rings_, &loop, &Ring::loop); }

void Lowering::advance(const Ring& ring) {
  const Reg next = e_.add(e_.read(ring.stage), 1);
  const Reg wraps = e_.equal(next, plan_.schedule.stages);
  e_.assign(ring.stage, e_.select(wraps, e_.i32(0), next));
  e_.assign(ring.parity, e_.bit_xor(e_.read(ring.parity), e_.convert(DType::I32, wraps)));
}

void Lowering::produce(const ir::Region& region) {
  for (const ir::Op& op : region.ops) {
    if (!plan_.producer_ops.contains(&op)) continue;
    if (op.is<ir::For>()) {
      const auto trip = [&](Reg index) {
        define(op.regions[0].parameters[0], index);
        produce(op.regions[0]);
        if (plan_.pipelines.contains(&op)) produce_stage(op);
      };
      e_.loop(scalar(op.operands[0]), trip, 1);
    } else if (op.is<ir::If>()) {
      const auto produce_branch = [&](int branch) {
        produce(op.regions[branch]);
        return Regs{};
      };
      e_.branch(scalar(op.operands[0]), [&] { return produce_branch(0); }, [&] { return produce_branch(1); });
    } else {
      lower(op);
    }
  }
}

void Lowering::produce_stage(const ir::Op& loop) {
  const Pipeline& pipeline = plan_.pipelines.at(&loop);
  const Ring& ring = ring_of(loop);
  const Reg stage = e_.read(ring.stage);
  const Reg full = e_.add(ring.full, e_.mul(stage, kMbarrierBytes));
  int bytes = 0;
  for (const Stream& stream : pipeline.streams) {
    bytes += static_cast<int>(stream.boxes.size()) * stream.box_width * stream.box_rows * stream.layout.element_bytes;
  }
  // A new barrier's phase before the first counts as complete, so the first time round nothing waits.
  e_.emit(inst::MbarrierWait{},
          {e_.add(ring.empty, e_.mul(stage, kMbarrierBytes)), e_.bit_xor(e_.read(ring.parity), 1)});
  e_.emit(inst::MbarrierArrive{bytes}, {full});

  for (const Stream& stream : pipeline.streams) {
    e_.position = stream.load->position;
    const Numbering numbering(analysis_.access_type(*stream.load).shape);
    const int sharers = stream.multicast ? function_.cluster : 1;
    const inst::TensorLoad copy{add_tensor_map(*stream.load, stream.axes, stream.box_width, stream.box_rows),
                                static_cast<std::uint16_t>(stream.multicast ? (1 << sharers) - 1 : 0)};
    const Reg address = e_.add(e_.add(ring.data, e_.mul(stage, pipeline.stage_bytes)), stream.offset);
    for (std::size_t first = 0; first < stream.boxes.size(); first += sharers) {
      const auto of_own_box = [&](const auto& property) {
        Regs choices;
        for (int rank = 0; rank < sharers; ++rank) choices.push_back(e_.i32(property(stream.boxes[first + rank])));
        return choose(e_, choices, cluster_rank());
      };
      const Reg column = of_own_box([&](Element box) { return numbering.coordinate(box, stream.axes.inner); });
      const Reg row = of_own_box(
          [&](Element box) { return stream.axes.outer ? numbering.coordinate(box, *stream.axes.outer) : 0; });
      const Reg offset = of_own_box([&](Element box) { return stream.box_offset(box); });
      Regs operands = box_coordinates(*stream.load, stream.axes, column, row);
      operands.insert(operands.begin(), {e_.add(address, offset), full});
      e_.emit(copy, operands);
    }
  }
  advance(ring);
}

// With products that overlap trips, a stage is released one trip late, when those that read it are known to be done.
Lowering::LoopHooks Lowering::consumer_ring(const ir::Op& loop, const Pipeline& pipeline, int overlapping_products) {
  const Ring ring = ring_of(loop);
  const auto release = [this, ring](Reg condition, int stages_back) {
    const Reg back = e_.sub(e_.read(ring.stage), stages_back);
    const Reg stage = stages_back == 0 ? back : e_.select(e_.less(back, 0), e_.i32(plan_.schedule.stages - 1), back);
    Regs operands = {e_.add(ring.empty, e_.mul(stage, kMbarrierBytes))};
    if (function_.cluster > 1) operands.push_back(e_.lane());
    e_.barrier(inst::Barrier::Scope::Warp);
    e_.when(e_.bit_and(condition, e_.less(e_.lane(), function_.cluster)),
            [&] { e_.emit(inst::MbarrierArrive{}, operands); });
  };
  const auto trip = [=, this, &pipeline](Reg index, const std::function<void()>& body) {
    const Reg stage = e_.read(ring.stage);
    e_.emit(inst::MbarrierWait{}, {e_.add(ring.full, e_.mul(stage, kMbarrierBytes)), e_.read(ring.parity)});
    const Reg address = e_.add(ring.data, e_.mul(stage, pipeline.stage_bytes));
    for (const Stream& stream : pipeline.streams)
      shared_[stream.load->result()] = stream_tile(stream, ring.buffer, address);
    body();
    if (overlapping_products > 0) {
      e_.emit(inst::Await{inst::Queue::GroupMultiply, overlapping_products});
      release(e_.less(0, index), 1);
    } else {
      release(e_.boolean(true), 0);
    }
    advance(ring);
  };
  const auto after = [=, this, &loop] {
    if (overlapping_products > 0) release(e_.less(0, scalar(loop.operands[0])), 1);
  };
  return {trip, after};
}

int Lowering::add_tensor_map(const ir::Op& op, const BoxAxes& axes, int width, int rows) {
  const TensorPlace& place = analysis_.host.tensors[op.access()->tensor];
  Formula& formula = analysis_.host.recipe.formula;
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

// Each warp sends its own part, a piece at a time through two small buffers. So no warp waits for another, and the
// last pieces drain while the next iteration runs.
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

  const layout::SharedLayout box = layout::tiled({rows, width}, 1, element_bytes);
  layout::SharedLayout shared{element_bytes};
  for (const Element bit : layout::bits_of(numbering.mask())) {
    const int place = numbering.coordinate(bit, *axes->outer) * width + numbering.coordinate(bit, axes->inner);
    shared.columns.push_back((bit & piece) != 0 ? box.offset(place) : 0);
  }
  const int piece_bytes = static_cast<int>(box.bytes());
  const int buffer = e_.allocate(
      {2 * piece_bytes * plan_.schedule.warps, 1024, true, fmt::format("the store at line {}", op.position.line)});
  const Reg own_buffers = e_.add(e_.address_of(buffer), e_.mul(e_.warp(), 2 * piece_bytes));
  const inst::TensorStore copy{add_tensor_map(op, *axes, width, rows)};

  const RegisterTile tile = read(op.operands[0], layout);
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
      const Reg column = e_.coordinate(corners, numbering, axes->inner, pieces[i]);
      Regs operands = box_coordinates(op, *axes, column, e_.coordinate(corners, numbering, *axes->outer, pieces[i]));
      operands.insert(operands.begin(), address);
      e_.when(e_.bit_and(is_active_, is_in_shape(type.shape, corners, pieces[i])), [&] { e_.emit(copy, operands); });
      e_.emit(inst::Commit{inst::Queue::TensorStore});
    });
  }
  stores_by_tma_ = true;
  return true;
}

}  // namespace kiln::gpu
