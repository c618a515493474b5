// Loads, stores and copies between a tensor and the block, and what orders them.

#include "compiler/gpu/lower/emit/convert.h"
#include "compiler/gpu/lower/emit/privatize.h"
#include "compiler/gpu/lower/lowering.h"

namespace kiln::gpu {
namespace {

using Mode = inst::MemoryEffect::Mode;

TensorWindow window_of(Lowering& l, const block::Access& access, const block::Op& op) {
  const TensorPlace& place = l.source.host.tensors[access.tensor];
  // ptxas may move a read-only load above the wait for the launch before.
  const bool may_change =
      l.source.launch.may_start_early && l.source.kernel.tensors[access.tensor].access != Access::In;
  TensorWindow window{.type = access.tile.dtype,
                      .shape = access.tile.shape,
                      .layout = op.layout,
                      .address = l.argument(place.address),
                      .read_only = access.read_only && !may_change,
                      .enabled = l.guard(op)};
  for (std::size_t axis = 0; axis < access.subscripts.size(); ++axis) {
    const ir::Subscript& subscript = access.subscripts[axis];
    const ir::Value index = ir::AccessOp(op).index(subscript);
    TensorWindow::Axis resolved{subscript.kind, subscript.tile_axis, l.argument(place.extents[axis]),
                                l.argument(place.strides[axis])};
    if (subscript.kind == ir::Subscript::Kind::Gather) {
      resolved.indices = l.tile(index, op.layout).regs;
    } else {
      resolved.start = l.scalar(index);
    }
    if (subscript.kind == ir::Subscript::Kind::Span) resolved.limit = l.scalar(ir::AccessOp(op).limit(subscript));
    window.axes.push_back(std::move(resolved));
  }
  if (access.contiguous_axis && place.unit_axis >= 0) {
    window.unit_axis = place.unit_axis;
    window.is_aligned = place.alignment >= Alignment::Rows;
    window.axes[place.unit_axis].tile_axis = *access.contiguous_axis;  // along which a gather's indices are consecutive
  }
  return window;
}

// Within an iteration accesses take effect in program order, and different threads may make them.
void mark_access(Lowering& l, const block::Access& access, Mode mode, int site = -1) {
  if (!access.read_only)
    l.e.emit(inst::MemoryEffect{Space::Global, l.source.host.tensors[access.tensor].alias_class, mode, site});
}

Regs starts_of(Lowering& l, const block::Access& access, const BulkAccess& bulk, const block::Op& op) {
  Regs starts;
  for (const ir::Subscript& subscript : access.subscripts)
    starts.push_back(l.scalar(ir::AccessOp(op).index(subscript)));
  if (bulk.is_empty)
    starts[0] = l.e.select(l.argument(*bulk.is_empty), l.e.constant(DType::I64, kCompactLimit), starts[0]);
  return starts;
}

}  // namespace

void translate(Lowering& l, const block::Load& load, const block::Op& op) {
  const TensorWindow window = window_of(l, load, op);
  const Regs fill = l.tile(ir::AccessOp(op).fill(), op.layout).regs;
  mark_access(l, load, Mode::Read);
  l.define(op.result(), {op.layout, l.loader.load(window, fill, load.realigns)});
}

void translate(Lowering& l, const block::Store& store, const block::Op& op) {
  const TensorWindow window = window_of(l, store, op);
  const Regs values = l.tile(ir::AccessOp(op).value(), op.layout).regs;
  mark_access(l, store, Mode::Write, store.site);
  if (store.private_entries > 0) {
    update_privatized(l.e, window, *store.atomic, values, store.private_entries);
  } else if (store.atomic && (!op.results.empty() || store.atomic == AtomicOp::Cas)) {
    const Regs expected = store.atomic == AtomicOp::Cas ? l.tile(ir::AccessOp(op).expected(), op.layout).regs : Regs{};
    const RegisterTile old{op.layout, fetch_and_update_global(l.e, window, *store.atomic, values, expected)};
    // Of the threads that hold an element, only one has seen it.
    if (!op.results.empty()) l.define(op.result(), op.layout.replica_bits() != 0 ? exchange(l.e, old, op.layout) : old);
  } else if (store.atomic) {
    update_global(l.e, window, *store.atomic, values);
  } else {
    store_global(l.e, window, values);
  }
}

void translate(Lowering& l, const block::Prefetch& hint, const block::Op& op) {
  prefetch(l.e, window_of(l, hint, op), *hint.contiguous_axis);
}

void translate(Lowering& l, const block::Copy& copy, const block::Op& op) {
  const SharedTile destination = part_of_stage(l, op.source(), copy.part);
  copy_async(l.e, window_of(l, copy, op), destination, copy.vector_width);
}

void translate(Lowering& l, const block::BulkLoad& load, const block::Op& op) {
  const BulkLoad whole{.shape = load.tile.shape,
                       .starts = starts_of(l, load, load.bulk, op),
                       .destination = part_of_stage(l, op.source(), load.part),
                       .mbarrier = l.stages.at(op.source()).full,
                       .is_seldom_read = l.scalar(op.operands.back()),
                       .cluster = l.source.launch.cluster};
  l.e.when(l.guard(op), [&] { start_bulk_load(l.e, load.bulk, whole); });
}

void translate(Lowering& l, const block::Clip& clip, const block::Op& op) {
  Emitter& e = l.e;
  const TensorWindow window = window_of(l, clip, op);
  for (const int axis : clip.axes) {
    const TensorWindow::Axis& span = window.axes[axis];
    const int length = clip.tile.shape[span.tile_axis];
    const Reg live = e.sub(span.limit, span.start);
    e.when(e.bit_and(e.less(live, length), e.less(span.limit, span.extent)), [&] {
      clear_shared(e, part_of_stage(l, op.source(), clip.part), clip.tile.shape, *clip.contiguous_axis, span.tile_axis,
                   e.convert(DType::I32, e.clamp(live, 0, length)));
      e.emit(inst::Fence{inst::Fence::Kind::AsyncProxy});
      e.barrier(inst::Barrier::Scope::Consumers);
    });
  }
}

void translate(Lowering& l, const block::BulkStore& store, const block::Op& op) {
  const Regs starts = starts_of(l, store, store.bulk, op);
  start_bulk_store(l.e, store.bulk, store.tile.shape, starts, l.tile(ir::AccessOp(op).value(), op.layout), l.guard(op),
                   l.store_buffers);
}

void translate(Lowering& l, const block::WaitCopies& wait, const block::Op& /*op*/) {
  l.e.emit(inst::Await{inst::Queue::CopyAsync, wait.pending});
}

void translate(Lowering& l, const block::WaitStores& /*wait*/, const block::Op& /*op*/) { await_bulk_stores(l.e); }

void translate(Lowering& l, const block::Fence& /*fence*/, const block::Op& /*op*/) {
  l.e.emit(inst::Fence{inst::Fence::Kind::AsyncProxy});
}

void translate(Lowering& l, const block::Barrier& barrier, const block::Op& /*op*/) { l.e.barrier(barrier.scope); }

}  // namespace kiln::gpu
