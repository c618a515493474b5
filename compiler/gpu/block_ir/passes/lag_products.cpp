// Register pipelining, for products that threads feed from shared memory. After a trip's barrier no product can start
// until its first operands have been read. So each trip leaves its last step along k to the next one, which multiplies
// it while those reads are under way:
//
//     for {                                  for {
//       barrier                                barrier;  read step 0;  multiply the last trip's step 1
//       read step 0;  multiply step 0   =>     read step 1;  multiply step 0
//       read step 1;  multiply step 1        }
//     }                                      multiply the last trip's step 1
//
// An asynchronous product is left whole to the next trip, by `lag_scaling`.

#include <algorithm>

#include "compiler/analysis/use_def.h"
#include "compiler/gpu/block_ir/passes/lag_scaling.h"
#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {
namespace {

bool can_lag(const Function& function, const ir::BasicUseDef<Op>& defs, const Op& op, const Op& mma) {
  const ir::DotOp dot(mma);
  const std::size_t i = std::ranges::find(op.body().yields, mma.result()) - op.body().yields.begin();
  return function[dot.a()].home == Home::Shared && function[dot.b()].home == Home::Shared && i < op.results.size() &&
         dot.accumulator() == ir::LoopOp(op).carried(i) && defs.users(dot.accumulator()).size() == 1 &&
         defs.users(mma.result()).size() == 1 && function[op.results[i]].layout == mma.as<Mma>()->plan->accumulator;
}

}  // namespace

void lag_products(Function& function, const Plan& plan) {
  if (plan.has_producer()) lag_scaling(function);
  if (!gains_by_lagging(plan, function.target)) return;
  const ir::BasicUseDef<Op> defs(function.body, function.values.size());
  ir::walk(function.body, [&](Op& op) {
    if (!op.is<For>()) return;
    const auto mma = std::ranges::find_if(op.body().ops, &Op::is<Mma>);
    if (mma != op.body().ops.end()) mma->as<Mma>()->lags = can_lag(function, defs, op, *mma);
  });
}

}  // namespace kiln::gpu::block
