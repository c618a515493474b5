// Loop unswitching. In a strip-mined loop a mask costs as much as the arithmetic that it guards, and few tiles have any
// padding. So the others take a copy of the loop that has no masks:
//
//     for s { f(where(iota(64) < n, x[s], 0)) }    =>    if n >= 64 { for s { f(x[s]) } } else { the loop as it was }

#include <set>
#include <unordered_map>
#include <utility>

#include "compiler/analysis/idioms.h"
#include "compiler/analysis/reshapes.h"
#include "compiler/analysis/use_def.h"
#include "compiler/gpu/plan/analysis.h"
#include "compiler/gpu/strip_loops.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"

namespace kiln::gpu {
namespace {

using enum ScalarOp;
using ir::Op;
using ir::Value;

// Counts, each with the extent that it must reach for a mask to hold everywhere.
using Bounds = std::set<std::pair<Value, int>>;

// Empty unless the mask is made of `iota(extent) < count`, with counts from outside the loop.
Bounds bounds_of(const ir::UseDef& defs, const Op& loop, Value mask) {
  const Op* op = defs.definition(mask);
  if (op == nullptr) return {};
  if (is_view(*op) || op->is<ir::Slice>()) return bounds_of(defs, loop, op->source());
  if (op->applies(And)) {
    Bounds both = bounds_of(defs, loop, op->lhs());
    const Bounds right = both.empty() ? both : bounds_of(defs, loop, op->rhs());
    both.insert(right.begin(), right.end());
    return right.empty() ? right : both;
  }
  if (!masks_padding(defs, *op) || defs.is_inside(op->rhs(), loop)) return {};
  return {{op->rhs(), defs.type_of(op->lhs()).shape[0]}};
}

struct Masking {
  std::set<Value> selects;  // their results
  Bounds bounds;
};

Masking masking_of(const ir::UseDef& defs, const Op& loop) {
  Masking masking;
  for (const Op& op : loop.body().ops) {
    Bounds bounds = op.applies(Select) ? bounds_of(defs, loop, ir::SelectOp(op).condition()) : Bounds();
    if (!bounds.empty()) masking.selects.insert(op.result());
    masking.bounds.merge(bounds);
  }
  return masking;
}

void append_unswitched(ir::Builder b, Op loop, const Masking& masking) {
  const Value always = b.literal(DType::Bool, 1);
  Value is_whole = always;
  for (const auto& [count, extent] : masking.bounds)
    is_whole = b.apply(And, {is_whole, b.apply(Le, {b.literal(DType::I32, static_cast<Bits>(extent)), count})});
  Op branch{ir::If{}, {is_whole}, loop.results, std::vector<ir::Region>(2), loop.position};
  ir::Region& masked = ir::IfOp(branch).otherwise();
  for (Value& result : loop.results) result = b.kernel().new_value(b.type_of(result));
  masked.yields = loop.results;
  masked.ops.push_back(std::move(loop));
  ir::Region& plain = ir::IfOp(branch).then() = b.clone(masked);
  for (auto copy = plain.ops[0].body().ops.begin(); const Op& op : masked.ops[0].body().ops) {
    if (op.applies(Select) && masking.selects.contains(op.result())) ir::SelectOp(*copy).condition() = always;
    ++copy;
  }
  b.region().ops.push_back(std::move(branch));
}

void unswitch_in(ir::Kernel& kernel, ir::Region& region, const std::unordered_map<Value, Masking>& by_index) {
  for (Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& inner : op.regions) unswitch_in(kernel, inner, by_index);
    const auto found = op.is<ir::For>() ? by_index.find(ir::LoopOp(op).index()) : by_index.end();
    if (found != by_index.end()) {
      const ir::Builder builder(kernel, region, op.position);
      append_unswitched(builder, std::move(op), found->second);
    } else {
      region.ops.push_back(std::move(op));
    }
  }
}

}  // namespace

void unswitch_strips(ir::Kernel& kernel) {
  std::unordered_map<Value, Masking> by_index;
  const ir::UseDef defs(kernel);
  ir::walk(kernel.body, [&](const Op& op) {
    Masking masking = is_strip_mined(op) ? masking_of(defs, op) : Masking();
    if (!masking.selects.empty()) by_index[ir::LoopOp(op).index()] = std::move(masking);
  });
  if (!by_index.empty()) unswitch_in(kernel, kernel.body, by_index);
}

}  // namespace kiln::gpu
