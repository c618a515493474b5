// In `for n in tiles(min(N, end), B)`, an `end` that lies between two tiles only sets the count. So the spans may stop
// at `N`, and what they load no longer depends on whatever `end` does, such as causal attention's tile of queries.

#include "compiler/gradient/passes.h"
#include "compiler/gradient/places.h"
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
  const Op* length = count != nullptr ? defs.defined_by(count->lhs(), Max) : nullptr;
  const Op* limit =
      length != nullptr && defs.literal(length->rhs()) == 0 ? defs.defined_by(length->lhs(), Min) : nullptr;
  const auto width = static_cast<std::int64_t>(limit != nullptr ? defs.literal(count->rhs()).value_or(0) : 0);
  if (width <= 0) return;
  const auto end = std::ranges::find_if(limit->operands,
                                        [&](Value one) { return is_multiple(places.bounds.polynomial(one), width); });
  if (end == limit->operands.end()) return;
  const Value looser = *end == limit->lhs() ? limit->rhs() : limit->lhs();
  const auto is_start = [&](Value value) {
    return are_equal(places.bounds.polynomial(value), Polynomial(ir::LoopOp(loop).index()) * width);
  };
  const auto is_count_of_live = [&](const Op* user) { return user->applies(Min) && user->rhs() == count->rhs(); };
  ir::walk(body, [&](Op& op) {
    if (op.applies(Sub) && op.lhs() == limit->result() && is_start(op.rhs()) &&
        std::ranges::all_of(defs.users(op.result()), is_count_of_live))
      op.operands[0] = looser;
    if (op.access() == nullptr) return;
    const ir::AccessOp access(op);
    for (const ir::Subscript& span : op.access()->subscripts) {
      if (span.kind == ir::Subscript::Kind::Span && access.limit(span) == limit->result() &&
          is_start(access.index(span)) && defs.type_of(access.tile()).shape[span.tile_axis] == width) {
        access.limit(span) = looser;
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
