#include "compiler/gpu/lower/lowering.h"

namespace kiln::gpu {
namespace {

Function& with_shape_of(const block::Function& source, Function& function) {
  function.name = source.launch.entry;
  function.threads = source.launch.threads;
  function.consumer_threads = source.threads.count() * source.packed;
  function.packed = source.packed;
  function.cluster = source.launch.cluster;
  function.resident = source.resident;
  function.divides_without_branches = source.divides_without_branches;
  function.tensor_maps = static_cast<int>(source.launch.tensor_maps.size());
  return function;
}

}  // namespace

Lowering::Lowering(block::Function& source, Function& function)
    : source(source),
      e(with_shape_of(source, function), source.target, source.threads),
      arguments_(source.launch.arguments),
      scalars_(source.values.size()),
      tiles_(source.values.size()) {}

void Lowering::lower(const block::Region& region) {
  for (const block::Op& op : region.ops) {
    e.position = op.position;
    std::visit([&](const auto& kind) { translate(*this, kind, op); }, op.kind);
  }
}

Reg Lowering::argument(Expr expr) {
  Formula& formula = source.host.formula();
  const Formula::Node node = formula.nodes[expr];
  if (node.kind == Formula::Node::Kind::Literal) return e.constant(node.type, node.literal);
  const Range range = source.host.range(expr);
  const bool is_small = node.type == DType::Bool || (node.type == DType::I64 && range.fits(DType::I32));
  const auto [entry, is_new] = parameters_.try_emplace(expr);
  if (is_new) {
    entry->second = e.assume(e.parameter(is_small ? DType::I32 : node.type), range);
    arguments_.push_back(is_small ? formula.apply(ScalarOp::Convert, DType::I32, {expr}) : expr);
  }
  return e.convert(node.type, entry->second);
}

Reg Lowering::scalar(ir::Value value) {
  return source[value].argument ? argument(*source[value].argument) : scalars_[index_of(value)];
}

RegisterTile Lowering::tile(ir::Value value, const Layout& layout) {
  if (source[value].home == Home::Uniform) return {layout, Regs(layout.register_count(), scalar(value))};
  return rename(tile(value), layout);
}

Regs Lowering::flatten(std::span<const ir::Value> values, std::span<const ir::Value> counterparts) {
  Regs flat;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Regs regs = tile(values[i], source.layout_of(counterparts[i])).regs;
    flat.insert(flat.end(), regs.begin(), regs.end());
  }
  return flat;
}

void Lowering::define(ir::Value value, const RegisterTile& tile) {
  if (source[value].home == Home::Uniform) return define(value, tile.regs[0]);
  tiles_[index_of(value)] = tile.layout == source[value].layout ? tile : rename(tile, source[value].layout);
}

void Lowering::define_all(std::span<const ir::Value> values, const Regs& flat) {
  auto next = flat.begin();
  for (const ir::Value value : values) {
    const Layout layout = source.layout_of(value);
    define(value, {layout, {next, next + layout.register_count()}});
    next += layout.register_count();
  }
}

}  // namespace kiln::gpu
