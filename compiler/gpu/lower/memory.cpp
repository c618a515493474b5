#include "compiler/gpu/lower/emit/convert.h"
#include "compiler/gpu/lower/lowering.h"

namespace kiln::gpu {
namespace {

constexpr int kLineBytes = 128;

}  // namespace

TensorWindow Lowering::window(const ir::Op& op, const Layout& layout) {
  const ir::TensorAccess& access = *op.access();
  const TensorPlace& place = analysis_.host.tensors[access.tensor];
  const ir::Type& type = analysis_.access_type(op);
  TensorWindow window{type.dtype, type.shape, layout, host(place.address)};
  for (std::size_t axis = 0; axis < access.subscripts.size(); ++axis) {
    const ir::Subscript& subscript = access.subscripts[axis];
    TensorWindow::Axis resolved{subscript.kind, subscript.tile_axis, host(place.extents[axis]),
                                host(place.strides[axis])};
    if (subscript.kind == ir::Subscript::Kind::Gather) {
      resolved.indices = read(op.operands[subscript.operand], layout).regs;
    } else {
      resolved.start = scalar(op.operands[subscript.operand]);
    }
    if (subscript.kind == ir::Subscript::Kind::Span) resolved.limit = scalar(op.operands[subscript.operand + 1]);
    window.axes.push_back(std::move(resolved));
  }
  if (const std::optional<int> along = analysis_.contiguous_axis(op); along && place.alignment >= Alignment::Rows) {
    window.vector_axis = place.unit_axis;
    window.axes[place.unit_axis].tile_axis = *along;  // along which a gather's indices are consecutive
  }
  window.read_only = !analysis_.may_be_written(op);
  window.enabled = op.is<ir::Load>() ? e_.boolean(true) : is_active_;
  return window;
}

// Within an iteration accesses take effect in program order, and different threads may make them.
void Lowering::order_access(const ir::Op& op) {
  if (!analysis_.may_be_written(op)) return;
  inst::MemoryEffect touch{Space::Global, analysis_.host.tensors[op.access()->tensor].alias_class};
  if (!op.is<ir::Load>()) touch.mode = inst::MemoryEffect::Mode::Write;
  if (const auto* atomic = op.as<ir::Atomic>()) {
    touch.site = static_cast<int>(atomic->op);  // atomics of one kind commute
  } else if (op.is<ir::Store>() && analysis_.never_overlaps_itself(op)) {
    touch.site = kScalarOpCount + store_sites_++;
  }
  e_.emit(touch);
}

void Lowering::prefetch_loads(const ir::Op& loop_or_block) {
  const Prefetches& planned = plan_.prefetches.at(&loop_or_block);
  lower_slice(loop_or_block.regions[0], planned.slice);
  for (const ir::Op* load : planned.loads) {
    const ir::Type& type = analysis_.access_type(*load);
    const int axis = *analysis_.contiguous_axis(*load);
    const int run_bits = layout::ceil_log2(kLineBytes / size_of(type.dtype));
    prefetch(e_, window(*load, layout::blocked(type.shape, e_.threads, {axis, run_bits})), axis);
  }
}

void Lowering::lower_load(const ir::Op& op) {
  const Layout layout = access_layout(analysis_, op, home_of(op.result()));
  const TensorWindow source = window(op, layout);
  const Regs fill = read(op.operands[0], layout).regs;
  order_access(op);
  const RegisterTile tile{layout, load_global(e_, source, fill)};
  // If another iteration stores meanwhile, warps may see different values, and all must take the same branches.
  const bool may_differ = analysis_.type_of(op.result()).is_scalar() && analysis_.may_be_written(op);
  define(op.result(), may_differ && e_.threads.warp_bits > 0 ? exchange(e_, tile, layout) : tile);
}

void Lowering::lower_store(const ir::Op& op) {
  const bool is_scalar = analysis_.access_type(op).is_scalar();
  Layout layout = is_scalar ? e_.scalar_layout() : plan_.op_layouts.at(&op);
  if (op.is<ir::Store>() && !rings_.empty() && store_by_tma(op, layout)) return;
  layout = access_layout(analysis_, op, layout);
  const TensorWindow destination = window(op, layout);
  const Regs values = read(op.operands[0], layout).regs;
  order_access(op);
  if (const auto* atomic = op.as<ir::Atomic>()) {
    update_global(e_, destination, atomic->op, values);
  } else {
    store_global(e_, destination, values);
  }
}

}  // namespace kiln::gpu
