#include "compiler/analysis/coverage.h"

#include <algorithm>

#include "compiler/ir/operands.h"

namespace kiln {

using ir::Op;
using ir::Value;

Coverage::Coverage(const ir::UseDef& defs, IndexBounds& bounds) : defs_(defs), bounds_(bounds) {
  for (const Op& op : defs.kernel.body.ops) {
    const Op* bound = op.is<ir::Require>() ? defs.defined_by(op.source(), ScalarOp::Le) : nullptr;
    if (bound != nullptr) required_bounds_.push_back(bound);
  }
}

bool Coverage::is_within(Value extent, const Polynomial& end) const {
  const auto is_below = [&](Value value) { return bounds_.is_at_most(bounds_.polynomial(value), end); };
  const auto shows_it = [&](const Op* bound) { return bound->lhs() == extent && is_below(bound->rhs()); };
  return is_below(extent) || std::ranges::any_of(required_bounds_, shows_it);
}

bool Coverage::covers_axis(const Op& access, int axis, std::optional<Loop> loop) const {
  const ir::AccessOp view(access);
  const ir::Subscript& subscript = access.access()->subscripts[axis];
  if (subscript.kind == ir::Subscript::Kind::Gather) return false;
  const Value extent = defs_.kernel.tensors[access.access()->tensor].extents[axis];
  const bool is_span = subscript.kind == ir::Subscript::Kind::Span;
  if (is_span && !is_within(extent, bounds_.polynomial(view.limit(subscript)))) return false;
  const int width = is_span ? defs_.type_of(view.tile()).shape[subscript.tile_axis] : 1;
  const Polynomial start = bounds_.polynomial(view.index(subscript));
  if (!loop) return start.constant() == 0 && is_within(extent, width);

  const Polynomial index(loop->index);
  const Polynomial count = bounds_.polynomial(loop->count);
  if ((start - index * width).constant() != 0 && (start - (count - 1 - index) * width).constant() != 0) return false;
  const Op* tiling = defs_.defined_by(loop->count, ScalarOp::CeilDiv);
  const bool counts_tiles = tiling != nullptr && defs_.literal(tiling->rhs()) == static_cast<Bits>(width);
  return is_within(extent, counts_tiles ? bounds_.polynomial(tiling->lhs()) : count * width);
}

bool Coverage::covers(const Op& access) const {
  std::vector<Loop> loops;
  for (const Op* around = defs_.parent(access); around != nullptr; around = defs_.parent(*around)) {
    if (around->is<ir::If>() || ir::leaves_early(*around)) return false;
    const std::size_t indices = around->is<ir::Parallel>() ? around->operands.size() : 1;
    for (std::size_t i = 0; i < indices; ++i) loops.push_back({around->body().parameters[i], around->operands[i]});
  }
  for (int axis = 0; axis < std::ssize(access.access()->subscripts); ++axis) {
    if (covers_axis(access, axis, std::nullopt)) continue;
    const auto own = std::ranges::find_if(loops, [&](Loop loop) { return covers_axis(access, axis, loop); });
    if (own == loops.end()) return false;
    loops.erase(own);
  }
  return std::ranges::all_of(loops, [&](Loop loop) { return bounds_.is_at_most(1, bounds_.polynomial(loop.count)); });
}

std::vector<int> filled_parameters(const ir::Kernel& kernel) {
  const ir::UseDef defs(kernel);
  IndexBounds bounds(kernel);
  const Coverage coverage(defs, bounds);
  const auto parameter_of = [&](const Op& access) { return kernel.tensors[access.access()->tensor].parameter; };
  std::vector<std::optional<int>> settled = {std::nullopt};  // filled, or read by the end of this `parallel`
  std::vector<int> filled;
  for (const Op* parallel : ir::parallels_of(kernel)) {
    ir::walk(parallel->body(), [&](const Op& op) {
      if (op.access() != nullptr && !op.is<ir::Store>()) settled.push_back(parameter_of(op));
    });
    ir::walk(parallel->body(), [&](const Op& op) {
      if (!op.is<ir::Store>() || std::ranges::count(settled, parameter_of(op)) != 0 || !coverage.covers(op)) return;
      filled.push_back(*settled.emplace_back(parameter_of(op)));
    });
  }
  return filled;
}

}  // namespace kiln
