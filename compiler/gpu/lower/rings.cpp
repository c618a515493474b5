// Rings of buffers: their cursors, and the mbarriers of those that a producer fills or whose readers take turns.

#include <fmt/core.h>

#include "compiler/gpu/lower/lowering.h"
#include "compiler/gpu/units/copy_engines.h"

namespace kiln::gpu {
namespace {

using Mode = inst::MemoryEffect::Mode;
using Ring = Lowering::Ring;

constexpr int kMbarrierBytes = 8;

Reg mbarrier_of(Emitter& e, Reg first, Reg stage) { return e.add(first, e.mul(stage, kMbarrierBytes)); }

// The parity tells one time round the ring from the next.
void move_cursor(Emitter& e, const Ring& ring) {
  const Reg next = e.add(e.read(ring.stage), 1);
  const Reg wraps = e.equal(next, ring.shape->stages);
  e.assign(ring.stage, e.select(wraps, e.i32(0), next));
  const Reg flip = e.convert(DType::I32, wraps);
  e.assign(ring.parity, e.bit_xor(e.read(ring.parity), flip));
}

}  // namespace

SharedTile part_of_stage(Lowering& l, ir::Value stage, int part) {
  const Lowering::Stage& acquired = l.stages.at(stage);
  const block::Ring::Part& shape = acquired.ring->shape->parts[part];
  return {shape.type.dtype, shape.layout, acquired.ring->buffer, l.e.add(acquired.address, shape.offset), l.e.i32(0)};
}

void translate(Lowering& l, const block::Ring& shape, const block::Op& op) {
  Emitter& e = l.e;
  Ring& ring = l.rings[op.result()] = {&shape};
  ring.buffer =
      e.allocate({.bytes = std::int64_t{shape.stages} * shape.stage_bytes,
                  .alignment = layout::kSwizzlePeriod,
                  .permanent = shape.has_mbarriers(),
                  .purpose = fmt::format("{} stages of the loop at line {}", shape.stages, op.position.line)});
  ring.data = e.address_of(ring.buffer);
  if (!shape.has_mbarriers()) {
    e.mark(ring.buffer, Mode::Write);
    ring.reading = e.declare(e.i32(0));
    ring.filling = e.declare(e.i32((shape.stages - 1) * shape.stage_bytes));
    return;
  }
  ring.full = e.address_of(e.allocate({.bytes = 2 * shape.stages * kMbarrierBytes,
                                       .alignment = kMbarrierBytes,
                                       .permanent = true,
                                       .purpose = "mbarriers"}));
  ring.empty = e.add(ring.full, shape.stages * kMbarrierBytes);
  ring.stage = e.declare(e.i32(0));
  ring.parity = e.declare(e.i32(0));
}

// The descriptors are fetched here too, where that overlaps the setting up.
void translate(Lowering& l, const block::InitRings& /*init*/, const block::Op& op) {
  Emitter& e = l.e;
  e.when(e.equal(e.thread(), 0), [&] {
    prefetch_descriptors(e, static_cast<int>(l.source.launch.tensor_maps.size()));
    for (const ir::Value operand : op.operands) {
      const Ring& ring = l.rings.at(operand);
      for (int stage = 0; stage < ring.shape->stages; ++stage) {
        e.emit(inst::MbarrierInit{1 + (ring.shape->is_filled_by_threads ? kProducerThreads.count() : 0)},
               {e.add(ring.full, stage * kMbarrierBytes)});
        e.emit(inst::MbarrierInit{ring.shape->reading_warps}, {e.add(ring.empty, stage * kMbarrierBytes)});
      }
    }
    e.emit(inst::Fence{inst::Fence::Kind::MbarrierInit});
  });
}

void translate(Lowering& l, const block::AcquireEmpty& acquire, const block::Op& op) {
  Emitter& e = l.e;
  const Ring& ring = l.rings.at(op.source());
  if (!ring.shape->has_mbarriers()) {
    l.stages[op.result()] = {&ring, e.add(ring.data, acquire.stage ? e.i32(*acquire.stage * ring.shape->stage_bytes)
                                                                   : e.read(ring.filling))};
    return;
  }
  const Reg stage = e.read(ring.stage);
  const Reg full = mbarrier_of(e, ring.full, stage);
  // A new mbarrier's phase before the first counts as complete, so the first time round nothing waits.
  // A thread that takes no part in filling a stage must not wait for it, or it could miss a phase.
  e.when(ring.shape->is_filled_by_threads ? e.boolean(true) : l.guard(op),
         [&] { e.emit(inst::MbarrierWait{}, {mbarrier_of(e, ring.empty, stage), e.bit_xor(e.read(ring.parity), 1)}); });
  e.when(l.guard(op), [&] { e.emit(inst::MbarrierArrive{acquire.bulk_bytes}, {full}); });
  l.stages[op.result()] = {&ring, e.add(ring.data, e.mul(stage, ring.shape->stage_bytes)), full};
}

void translate(Lowering& l, const block::Fill& fill, const block::Op& op) {
  const SharedTile destination = part_of_stage(l, op.source(), fill.part);
  store_shared(l.e, destination, l.tile(op.operands.back(), op.layout), l.e.is_owner(op.layout));
}

void translate(Lowering& l, const block::Commit& /*commit*/, const block::Op& op) {
  const Ring& ring = l.rings.at(op.source());
  if (ring.shape->is_filled_by_threads)
    l.e.emit(inst::MbarrierArrive{.after_copies = true}, {mbarrier_of(l.e, ring.full, l.e.read(ring.stage))});
  if (ring.shape->is_filled_by_threads || !ring.shape->has_mbarriers()) l.e.emit(inst::Commit{inst::Queue::CopyAsync});
  if (ring.shape->has_mbarriers()) move_cursor(l.e, ring);
}

void translate(Lowering& l, const block::AcquireFull& acquire, const block::Op& op) {
  Emitter& e = l.e;
  const Ring& ring = l.rings.at(op.source());
  if (!ring.shape->has_mbarriers()) {
    l.stages[op.result()] = {&ring, e.add(ring.data, e.read(ring.reading))};
    return;
  }
  const Reg stage = e.read(ring.stage);
  e.emit(inst::MbarrierWait{}, {mbarrier_of(e, ring.full, stage), e.read(ring.parity)});
  if (acquire.fences) e.emit(inst::Fence{inst::Fence::Kind::AsyncProxy});
  l.stages[op.result()] = {&ring, e.add(ring.data, e.mul(stage, ring.shape->stage_bytes))};
}

void translate(Lowering& l, const block::Part& part, const block::Op& op) {
  l.shared[op.result()] = part_of_stage(l, op.source(), part.part);
}

// Each warp tells each block of the cluster, since any of them may multicast into this stage.
void translate(Lowering& l, const block::Release& release, const block::Op& op) {
  Emitter& e = l.e;
  const Ring& ring = l.rings.at(op.source());
  const int cluster = l.source.launch.cluster;
  Reg stage = e.sub(e.read(ring.stage), release.lag);
  if (release.lag > 0)
    stage = e.select(e.less(stage, 0),
                     release.lag == 1 ? e.i32(ring.shape->stages - 1) : e.add(stage, ring.shape->stages), stage);
  Regs operands = {mbarrier_of(e, ring.empty, stage)};
  if (cluster > 1) operands.push_back(e.lane());
  if (release.fences) e.emit(inst::Fence{inst::Fence::Kind::AsyncProxy});
  e.barrier(inst::Barrier::Scope::Warp);
  e.when(e.bit_and(l.guard(op), e.less(e.lane(), cluster)), [&] { e.emit(inst::MbarrierArrive{}, operands); });
}

void translate(Lowering& l, const block::Advance& /*advance*/, const block::Op& op) {
  Emitter& e = l.e;
  const Ring& ring = l.rings.at(op.source());
  if (ring.shape->has_mbarriers()) return move_cursor(e, ring);
  e.mark(ring.buffer, Mode::Hold);
  if (ring.shape->stages == 1) return;
  const Reg offset = e.read(ring.reading);
  e.assign(ring.filling, offset);
  const Reg next = e.add(offset, ring.shape->stage_bytes);
  e.assign(ring.reading, e.select(e.equal(offset, (ring.shape->stages - 1) * ring.shape->stage_bytes), e.i32(0), next));
}

void translate(Lowering& l, const block::Free& /*free*/, const block::Op& op) {
  l.e.mark(l.rings.at(op.source()).buffer, Mode::Write);
}

// Each group waits at its own mbarrier, at which the other's warps arrive.
void translate(Lowering& l, const block::Turns& /*turns*/, const block::Op& op) {
  Emitter& e = l.e;
  const int warps = 1 << (e.threads.warp_bits - 1);
  const Reg first = e.address_of(e.allocate(
      {.bytes = 2 * kMbarrierBytes, .alignment = kMbarrierBytes, .permanent = true, .purpose = "mbarriers"}));
  e.when(e.equal(e.thread(), 0), [&] {
    for (int group = 0; group < 2; ++group) e.emit(inst::MbarrierInit{warps}, {mbarrier_of(e, first, e.i32(group))});
    e.emit(inst::Fence{inst::Fence::Kind::MbarrierInit});
  });
  const Reg group = e.bit_and(e.div(e.warp(), warps), 1);
  const Reg other = e.bit_xor(group, 1);
  l.turns[op.result()] = {mbarrier_of(e, first, group), mbarrier_of(e, first, other), e.declare(other)};
}

void translate(Lowering& l, const block::TakeTurn& /*take*/, const block::Op& op) {
  const Lowering::Turns& turns = l.turns.at(op.source());
  const Reg parity = l.e.read(turns.parity);
  l.e.emit(inst::MbarrierWait{}, {turns.own, parity});
  l.e.assign(turns.parity, l.e.bit_xor(parity, 1));
}

void translate(Lowering& l, const block::PassTurn& /*pass*/, const block::Op& op) {
  Emitter& e = l.e;
  e.when(e.equal(e.lane(), 0), [&] { e.emit(inst::MbarrierArrive{}, {l.turns.at(op.source()).other}); });
}

}  // namespace kiln::gpu
