#include <algorithm>

#include "compiler/gpu/lower/emit/convert.h"
#include "compiler/gpu/lower/lowering.h"

namespace kiln::gpu {

Reg Lowering::host(Expr expr) {
  Formula& formula = analysis_.host.launch_plan.formula;
  const Formula::Node node = formula.nodes[expr];
  if (node.kind == Formula::Node::Kind::Literal) return e_.constant(node.type, node.literal);
  const Range range = analysis_.range(expr);
  const bool is_small = node.type == DType::Bool || (node.type == DType::I64 && range.fits(DType::I32));
  const auto [entry, is_new] = parameters_.try_emplace(expr);
  if (is_new) {
    entry->second = e_.assume(e_.parameter(is_small ? DType::I32 : node.type), range);
    step_.arguments.push_back(is_small ? formula.apply(ScalarOp::Convert, DType::I32, {expr}) : expr);
  }
  return e_.convert(node.type, entry->second);
}

Reg Lowering::scalar(ir::Value value) {
  return analysis_.owner(value) == nullptr ? host(analysis_.host.values.at(value)) : scalars_.at(value);
}

RegisterTile Lowering::read(ir::Value value, const Layout& layout) {
  if (analysis_.type_of(value).is_scalar()) return {layout, Regs(layout.register_count(), scalar(value))};
  if (const std::optional<layout::View>& view = analysis_.view(value)) {
    return {layout, read(analysis_.definition(value)->operands[0], layout::pull_back(layout, *view)).regs};
  }
  const auto held = tiles_.find(value);
  if (held != tiles_.end() && layout::route(held->second.layout, layout) == layout::Route::Rename) {
    return rename(held->second, layout);
  }
  std::erase_if(readings_[value], [&](const Reading& reading) { return !e_.is_open(reading.scope); });
  for (const Reading& reading : readings_[value]) {
    const Layout& known = reading.tile.layout;
    if (known.threads() == layout.threads() && known.origin == layout.origin && known.covered() == layout.covered()) {
      return rename(reading.tile, layout);
    }
  }
  const RegisterTile tile = read_afresh(value, layout::distinct(layout));
  readings_[value].push_back({e_.scope(), tile});
  return rename(tile, layout);
}

RegisterTile Lowering::read_afresh(ir::Value value, const Layout& layout) {
  if (plan_.rematerialized.contains(value)) return compute(*analysis_.definition(value), layout);
  if (!plan_.streamed.contains(value)) return convert(e_, tiles_.at(value), layout);
  e_.touch(shared_.at(value).buffer, inst::MemoryEffect::Mode::Read);
  return load_shared(e_, shared_.at(value), layout);
}

RegisterTile Lowering::read_anyhow(ir::Value value) {
  if (const auto held = tiles_.find(value); held != tiles_.end()) return held->second;
  const ViewChain chain = analysis_.view_chain(value);
  if (tiles_.contains(chain.root) && layout::position_of(chain.view.images, 0) < 0) {
    return read(value, layout::push_forward(tiles_.at(chain.root).layout, chain.view));
  }
  const ir::Type& type = analysis_.type_of(value);
  return read(value, layout::blocked(type.shape, e_.threads, {type.rank() - 1, 2}));
}

std::optional<SharedTile> Lowering::shared_form(ir::Value value) {
  if (const auto held = shared_.find(value); held != shared_.end()) return held->second;
  const std::optional<layout::View>& view = analysis_.view(value);
  const std::optional<SharedTile> source = view ? shared_form(analysis_.definition(value)->operands[0]) : std::nullopt;
  if (!source) return std::nullopt;
  return view_of(e_, *source, *view);
}

Layout Lowering::home_of(ir::Value value) const {
  return analysis_.type_of(value).is_scalar() ? e_.scalar_layout() : plan_.layouts.at(value);
}

void Lowering::define(ir::Value value, RegisterTile tile) {
  if (analysis_.type_of(value).is_scalar()) return define(value, tile.regs[0]);
  tiles_[value] = rename(tile, layout::distinct(tile.layout));
}

Regs Lowering::flatten(std::span<const ir::Value> values, std::span<const ir::Value> homes) {
  Regs flat;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Regs regs = read(values[i], home_of(homes[i])).regs;
    flat.insert(flat.end(), regs.begin(), regs.end());
  }
  return flat;
}

void Lowering::define_all(std::span<const ir::Value> values, const Regs& flat) {
  auto next = flat.begin();
  for (const ir::Value value : values) {
    const Layout layout = home_of(value);
    define(value, {layout, {next, next + layout.register_count()}});
    next += layout.register_count();
  }
}

Reg Lowering::is_in_shape(const ir::Shape& shape, const Layout& layout, int reg) {
  const layout::Numbering numbering(shape);
  Reg inside = e_.boolean(true);
  for (int axis = 0; axis < numbering.rank(); ++axis) {
    inside = e_.bit_and(inside, e_.less(e_.coordinate(layout, numbering, axis, reg), shape[axis]));
  }
  return inside;
}

}  // namespace kiln::gpu
