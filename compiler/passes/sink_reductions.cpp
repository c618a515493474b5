// Reduction sinking. A reduction crosses lanes and warps, with a barrier, so a loop that accumulates one in each trip
// accumulates element by element instead, and reduces once:
//
//     for c { total += sum(x[c]) }    =>    for c { partial += x[c] };  total += sum(partial)

#include "compiler/passes/sink_reductions.h"

#include <utility>

#include "compiler/analysis/combiner.h"
#include "compiler/analysis/reductions.h"
#include "compiler/analysis/use_def.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln {
namespace {

using ir::Builder;
using ir::Op;
using ir::Value;

// A larger tile costs more in registers than its rare reductions do in barriers.
constexpr std::int64_t kMostCarriedElements = 2048;

// A carried value whose one update is by the result of a reduction with the same operation.
struct Sinkable {
  std::size_t carried = 0;
  ScalarOp operation = ScalarOp::Add;
  Value input{};  // of the reduction
  Value reduced{};
  int axis = 0;
};

std::optional<Sinkable> sinkable(const ir::Kernel& kernel, const Op& loop, std::size_t i, ScalarOp operation) {
  const ir::BasicUseDef<Op> defs(loop.body(), kernel.types.size());
  const Value carried = ir::LoopOp(loop).carried(i);
  const Op* update = defs.definition(ir::LoopOp(loop).next(i));
  if (update == nullptr || !update->applies(operation) || std::ranges::count(update->operands, carried) != 1) return {};
  if (defs.users(carried).size() != 1 || defs.users(update->result()).size() != 1) return {};
  const Value term = update->lhs() == carried ? update->rhs() : update->lhs();
  const Op* reduce = defs.definition(term);
  if (reduce == nullptr || !reduce->is<ir::Reduce>() || reduce->results.size() != 1 || defs.users(term).size() != 1 ||
      kernel.type_of(term) != kernel.type_of(carried)) {
    return {};
  }
  const ir::Region& combiner = ir::FoldOp(*reduce).combiner();
  if (combiner.ops.size() != 1 || !combiner.ops[0].applies(operation) || !identity_of(kernel, combiner)) return {};
  if (kernel.type_of(reduce->source()).elements() > kMostCarriedElements) return {};
  return Sinkable{i, operation, reduce->source(), term, ir::FoldOp(*reduce).axis()};
}

// `before` and `after` take the ops that go around the loop.
void sink(const Sinkable& found, Op& op, Builder& before, Builder& after) {
  const ir::LoopOp loop(op);
  Builder inside(before.kernel(), op.body(), op.position);
  const ir::Type type = inside.type_of(found.input);
  std::erase_if(op.body().ops, [&](const Op& one) {
    return !one.results.empty() && (one.result() == loop.next(found.carried) || one.result() == found.reduced);
  });
  loop.carried(found.carried) = inside.kernel().new_value(type);
  loop.next(found.carried) = inside.apply(found.operation, {loop.carried(found.carried), found.input});

  const Value identity = before.literal(type.dtype, *identity_of(found.operation, type.dtype));
  const Value init = std::exchange(loop.init(found.carried), before.broadcast(identity, type.shape));
  const Value result = std::exchange(op.results[found.carried], before.kernel().new_value(type));
  after.apply(found.operation, {init, after.reduce(found.operation, op.results[found.carried], found.axis)});
  after.region().ops.back().results = {result};
}

bool sink_in(ir::Kernel& kernel, ir::Region& region) {
  bool changed = false;
  for (Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& inner : op.regions) changed = sink_in(kernel, inner) || changed;
    ir::Region later;
    Builder before(kernel, region, op.position);
    const auto operations = op.is<ir::For>() && ir::holds<ir::Reduce>(op) ? reductions_of(kernel, op) : std::nullopt;
    for (std::size_t i = 0; operations && i < operations->size(); ++i) {
      // Each axis of a reduction over several sinks in turn, and the last to sink is the first to be done.
      while (const std::optional<Sinkable> found = sinkable(kernel, op, i, (*operations)[i])) {
        ir::Region first;
        Builder after(kernel, first, op.position);
        sink(*found, op, before, after);
        later.ops.insert(later.ops.begin(), first.ops.begin(), first.ops.end());
        changed = true;
      }
    }
    region.ops.push_back(std::move(op));
    std::ranges::move(later.ops, std::back_inserter(region.ops));
  }
  return changed;
}

}  // namespace

void sink_reductions(ir::Kernel& kernel) {
  bool changed = false;
  for (Op& op : kernel.body.ops) {
    if (op.is<ir::Parallel>() && !ir::holds<ir::Dot>(op)) changed = sink_in(kernel, op.body()) || changed;
  }
  if (changed) simplify(kernel);
}

}  // namespace kiln
