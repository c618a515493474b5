// In `for n in tiles(min(N, end), B)`, an `end` that lies between two tiles only sets the count. So the spans may stop
// at `N`, and what they load no longer depends on whatever `end` does, such as causal attention's tile of queries. With
// no `N`, they may stop where their tensors do.

#include "compiler/analysis/idioms.h"
#include "compiler/gradient/analysis/places.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

bool is_multiple(const Polynomial& sum, std::int64_t of) {
  if (const std::optional<std::int64_t> constant = sum.constant()) return *constant % of == 0;
  const auto [factor, rest] = sum.divide(sum.atoms().front());
  return is_multiple(factor, of) && is_multiple(rest, of);
}

void loosen(const Places& places, const Op& loop, Region& body) {
  const ir::UseDef& defs = places.defs;
  const Op* count = defs.defined_by(ir::LoopOp(loop).count(), CeilDiv);
  if (count == nullptr) return;
  const Value limit = without_clamp(defs, count->lhs());
  const auto width = static_cast<std::int64_t>(defs.literal(count->rhs()).value_or(0));
  if (limit == count->lhs() || width <= 0) return;
  const auto is_between_tiles = [&](Value end) { return is_multiple(places.bounds.polynomial(end), width); };
  std::optional<Value> looser;
  if (!is_between_tiles(limit)) {
    const Op* least = defs.defined_by(limit, Min);
    if (least == nullptr || std::ranges::none_of(least->operands, is_between_tiles)) return;
    looser = is_between_tiles(least->lhs()) ? least->rhs() : least->lhs();
  }
  const auto is_start = [&](Value value) {
    return are_equal(places.bounds.polynomial(value), Polynomial(ir::LoopOp(loop).index()) * width);
  };
  const auto is_count_of_live = [&](const Op* user) { return user->applies(Min) && user->rhs() == count->rhs(); };
  ir::walk(body, [&](Op& op) {
    if (op.applies(Sub) && op.lhs() == limit && is_start(op.rhs()) &&
        std::ranges::all_of(defs.users(op.result()), is_count_of_live)) {
      if (looser) {
        op.operands[0] = *looser;
      } else {
        op = {ir::Literal{static_cast<Bits>(width)}, {}, op.results, {}, op.position};
      }
    }
    if (op.access() == nullptr) return;
    const ir::AccessOp access(op);
    for (std::size_t axis = 0; axis < op.access()->subscripts.size(); ++axis) {
      const ir::Subscript& span = op.access()->subscripts[axis];
      if (span.kind == ir::Subscript::Kind::Span && access.limit(span) == limit && is_start(access.index(span)) &&
          defs.type_of(access.tile()).shape[span.tile_axis] == width) {
        access.limit(span) = looser.value_or(defs.kernel.tensors[op.access()->tensor].extents[axis]);
      }
    }
  });
}

}  // namespace

void loosen_limits(ir::Kernel& kernel) {
  const ir::Kernel old = kernel;
  const Places places(old);
  ir::walk(kernel.body, [&](Op& op) {
    if (op.is<ir::For>()) loosen(places, op, op.body());
  });
  simplify(kernel);
}

}  // namespace kiln::gradient
