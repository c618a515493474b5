// Instruction scheduling for products. A matrix unit finishes them in the order in which they start. So of two
// neighbours in a loop, one that arithmetic waits for goes before one that only accumulates, which then runs under
// that arithmetic:
//
//     %dv = mma %p, %do, %dv               %dp = mma %v, %do
//     %dp = mma %v, %do            =>      %dv = mma %p, %do, %dv
//     %ds = mul %p, %dp                    %ds = mul %p, %dp

#include <algorithm>
#include <functional>

#include "compiler/analysis/use_def.h"
#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {
namespace {

// The ops from `middle` up to `end` go before those from `first` up to `middle`.
struct Swap {
  std::vector<Op>::iterator first;
  std::vector<Op>::iterator middle;
  std::vector<Op>::iterator end;
};

bool is_conversion(const Op& op) {
  return op.is<Convert>() || (op.is<ir::Elementwise>() && op.as<ir::Elementwise>()->op == ScalarOp::Convert);
}

void find_swaps(const ir::BasicUseDef<Op>& defs, Op& loop, std::vector<Swap>& swaps) {
  std::vector<Op>& ops = loop.body().ops;
  const auto is_only_for = [&](const Op& op, const Op& user) {
    return defs.users(op.result()).size() == 1 && defs.users(op.result())[0] == &user;
  };
  for (auto sum = ops.begin(); sum != ops.end(); ++sum) {
    if (!sum->is<Mma>() || !is_only_for(*sum, loop)) continue;
    const auto next = std::find_if_not(sum + 1, ops.end(), std::mem_fn(&Op::is<View>));
    if (next == ops.end() || !next->is<Mma>() ||
        std::ranges::none_of(defs.users(next->result()), &Op::is<ir::Elementwise>)) {
      continue;
    }
    auto first = sum;  // with what only converts its operand
    while (first != ops.begin() && is_conversion(*(first - 1)) && is_only_for(*(first - 1), *first)) --first;
    swaps.push_back({first, sum + 1, next + 1});
  }
}

}  // namespace

void order_products(Function& function) {
  const ir::BasicUseDef<Op> defs(function.body, function.values.size());
  std::vector<Swap> swaps;
  ir::walk(function.body, [&](Op& op) {
    if (op.is<For>()) find_swaps(defs, op, swaps);
  });
  for (const auto& [first, middle, end] : swaps) std::rotate(first, middle, end);
}

}  // namespace kiln::gpu::block
