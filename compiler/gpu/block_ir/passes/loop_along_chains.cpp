// With `carry_across`, one block runs a whole chain. The body of the `parallel` becomes a loop that carries each scan's
// running totals, and that can be pipelined like any other:
//
//     parallel %i, %l { scan across=1 }    =>    parallel %i, _ { for %l (%totals) { scan from %totals } }

#include <utility>

#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"
#include "compiler/layout/views.h"

namespace kiln::gpu::block {
namespace {

using enum ScalarOp;

// The first trip ignores the totals.
void carry_totals(Builder& around, Op& op, Value place, Op& loop) {
  Function& function = around.function;
  Scan& scan = *op.as<Scan>();
  scan.chain = Scan::Chain::Loop;
  op.operands.push_back(place);
  for (int component = 0; component < scan.components; ++component) {
    ValueInfo total{.type = function[op.results[component]].type};
    const Layout layout = ScanOp(op).inits_layout(total.type.shape);
    total.type.shape.erase(total.type.shape.begin() + scan.axis);
    Value zeros = around.literal(total.type.dtype, 0);
    if (!total.type.is_scalar()) {
      const Value tile = function.new_value({total.type, Home::Deferred});
      zeros = around.add(View{layout::broadcast_view({}, total.type.shape)}, {zeros}, {tile}).result();
      total = {total.type, Home::Registers, layout};
    }
    loop.operands.push_back(zeros);
    loop.results.push_back(function.new_value(total));
    op.operands.push_back(loop.body().parameters.emplace_back(function.new_value(total)));
    op.results.push_back(loop.body().yields.emplace_back(function.new_value(total)));
  }
}

}  // namespace

void loop_along_chains(Function& function, const Plan& plan) {
  if (!plan.loops_along_chain()) return;
  const ir::Scan& course = *across_scans(*plan.parallel)[0]->as<ir::Scan>();
  Op& parallel = function.body.ops.front();
  const Value count = ir::ParallelOp(parallel).count(*course.across);
  const Value trip = function.new_value({.type = {DType::I64}});
  const Value index = std::exchange(parallel.body().parameters[*course.across], function.new_value(function[trip]));

  Op loop{For{.may_unroll = false}, {count}, {}, {Region{.parameters = {trip}}}, parallel.position};
  Builder around(function, parallel.body(), parallel.position);
  Builder inside(function, loop.body(), parallel.position);
  // The `max` tells later arithmetic the range.
  const Value tile = course.reverse ? inside.apply(Sub, inside.apply(Sub, count, 1), trip) : trip;
  inside.add(ir::Elementwise{Max}, {tile, inside.literal(DType::I64, 0)}, {index});
  const Value place = inside.convert(DType::I32, trip);
  for (Op& op : std::exchange(parallel.body().ops, {})) {
    if (op.is<Scan>() && op.as<Scan>()->across) carry_totals(around, op, place, loop);
    loop.body().ops.push_back(std::move(op));
  }
  parallel.body().ops.push_back(std::move(loop));
}

}  // namespace kiln::gpu::block
