// Software pipelining within a trip, for a sum of scaled products such as a quantised GEMM's. Each product is scaled
// only after the next has started, so that one runs while the operands of the other are unpacked:
//
//     %p = dot %a, %b;  %s = add %acc, (mul %p, %x)        %p = dot %a, %b
//     %q = dot %c, %d;  %t = add %s, (mul %q, %y)    =>    %q = dot %c, %d;  %s = add %acc, (mul %p, %x)
//                                                                            %t = add %s, (mul %q, %y)

#include "compiler/passes/defer_scaling.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/analysis/use_def.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;

struct Term {
  const Op* product = nullptr;
  const Op* scaled = nullptr;
  const Op* sum = nullptr;
};

const Op* only_user(const ir::UseDef& defs, const Op& op, ScalarOp kind) {
  const std::span<const Op* const> users = defs.users(op.result());
  return users.size() == 1 && users[0]->applies(kind) && defs.parent(*users[0]) == defs.parent(op) ? users[0] : nullptr;
}

std::optional<Term> as_term(const ir::UseDef& defs, const Op& op) {
  if (!op.is<ir::Dot>() || width_of(defs.type_of(ir::DotOp(op).a()).dtype) != 16) return std::nullopt;
  const Op* scaled = only_user(defs, op, ScalarOp::Mul);
  const Op* sum = scaled != nullptr ? only_user(defs, *scaled, ScalarOp::Add) : nullptr;
  return sum != nullptr ? std::optional(Term{&op, scaled, sum}) : std::nullopt;
}

// From the result of each op that moves, to that of the product which it is to follow.
using Moves = std::unordered_map<Value, Value>;

Moves find_moves(const ir::Kernel& kernel) {
  const ir::UseDef defs(kernel);
  Moves moves;
  ir::walk(kernel.body, [&](const Op& loop) {
    if (!loop.is<ir::For>()) return;
    std::optional<Term> earlier;
    for (const Op& op : loop.body().ops) {
      if (!op.is<ir::Dot>()) continue;
      const std::optional<Term> term = as_term(defs, op);
      if (earlier && term && earlier->sum < &op && only_user(defs, *earlier->sum, ScalarOp::Add) == term->sum)
        moves[earlier->scaled->result()] = moves[earlier->sum->result()] = op.result();
      earlier = term;
    }
  });
  return moves;
}

void reorder(ir::Region& region, const Moves& moves) {
  std::vector<Op> waiting;
  for (Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& inner : op.regions) reorder(inner, moves);
    const bool has_moved = !op.results.empty() && moves.contains(op.result());
    const bool ends_wait = !waiting.empty() && op.results == std::vector{moves.at(waiting.front().result())};
    (has_moved ? waiting : region.ops).push_back(std::move(op));
    if (ends_wait) std::ranges::move(std::exchange(waiting, {}), std::back_inserter(region.ops));
  }
}

}  // namespace

void defer_scaling(ir::Kernel& kernel) {
  if (const Moves moves = find_moves(kernel); !moves.empty()) reorder(kernel.body, moves);
}

}  // namespace kiln
