// Speculative loads. What follows a `break` stands in a branch, where no pipeline would find it. A load cannot fault,
// so one of an input moves out, at the price of being wasted in the last trip:
//
//     for.while { if %stays { %a = load A[%k]; ... } }    =>    for.while { %a = load A[%k]; if %stays { ... } }

#include "compiler/passes/speculate_loads.h"

#include <unordered_set>
#include <utility>

#include "compiler/analysis/use_def.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;

// The values of which `goes_on` is the conjunction: the loop ends unless each is true.
std::unordered_set<Value> conjuncts_of(const ir::UseDef& defs, Value goes_on) {
  std::unordered_set<Value> found;
  for (std::vector<Value> pending = {goes_on}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    const Op* both = defs.defined_by(next, ScalarOp::And);
    if (found.insert(next).second && both != nullptr) pending.insert(pending.end(), {both->lhs(), both->rhs()});
  }
  return found;
}

std::unordered_set<Value> find_loads(const ir::Kernel& kernel) {
  const ir::UseDef defs(kernel);
  std::unordered_set<Value> loads;
  ir::walk(kernel.body, [&](const Op& loop) {
    if (!ir::leaves_early(loop)) return;
    const std::unordered_set<Value> needed = conjuncts_of(defs, ir::LoopOp(loop).goes_on());
    for (const Op& branch : loop.body().ops) {
      if (!branch.is<ir::If>() || !needed.contains(ir::IfOp(branch).condition())) continue;
      for (const Op& op : ir::IfOp(branch).then().ops) {
        if (op.is<ir::Load>() && kernel.tensors[op.access()->tensor].access == Access::In &&
            std::ranges::none_of(op.operands, [&](Value operand) { return defs.owner(operand) == &branch; }))
          loads.insert(op.result());
      }
    }
  });
  return loads;
}

void hoist(ir::Region& region, const std::unordered_set<Value>& loads) {
  const auto moves = [&](const Op& op) { return op.is<ir::Load>() && loads.contains(op.result()); };
  for (Op& op : std::exchange(region.ops, {})) {
    if (op.is<ir::If>()) {
      std::ranges::copy_if(ir::IfOp(op).then().ops, std::back_inserter(region.ops), moves);
      std::erase_if(ir::IfOp(op).then().ops, moves);
    }
    for (ir::Region& inner : op.regions) hoist(inner, loads);
    region.ops.push_back(std::move(op));
  }
}

}  // namespace

void speculate_loads(ir::Kernel& kernel) {
  if (const std::unordered_set<Value> loads = find_loads(kernel); !loads.empty()) hoist(kernel.body, loads);
}

}  // namespace kiln
