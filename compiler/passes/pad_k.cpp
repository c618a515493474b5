// Padding along k: the best matrix units take it only in steps of 32 bytes. Where both operands of a product are
// loaded, a longer span with the same limit brings zeros for the rest:
//
//     dot(Q[m, 0..72], K[n, 0..72]')     =>     dot(Q[m, 0..80 below 72], K[n, 0..80 below 72]')

#include "compiler/passes/pad_k.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/analysis/use_def.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;

constexpr int kStepBytes = 32;

// A value's axis, and its new extent.
struct Growth {
  int axis = 0;
  int extent = 0;
};
using Growths = std::unordered_map<Value, Growth>;

// Adds the operand and what it is a transpose of, if that is a load that can grow.
bool add_operand(const ir::UseDef& defs, Value value, Growth growth, Growths& growths) {
  const Op* op = defs.definition(value);
  if (op == nullptr || defs.users(value).size() != 1) return false;
  growths[value] = growth;
  if (const auto* permute = op->as<ir::Permute>())
    return add_operand(defs, op->source(), {permute->axes[growth.axis], growth.extent}, growths);
  if (!op->is<ir::Load>() || defs.literal(ir::AccessOp(*op).fill()) != Bits{0}) return false;
  const std::vector<ir::Subscript>& subscripts = op->access()->subscripts;
  return std::ranges::count(subscripts, ir::Subscript::Kind::Gather, &ir::Subscript::kind) == 0 &&
         std::ranges::any_of(subscripts, [&](const ir::Subscript& one) {
           return one.kind == ir::Subscript::Kind::Span && one.tile_axis == growth.axis;
         });
}

Growths find_growths(const ir::Kernel& kernel, int instruction_rows) {
  const ir::UseDef defs(kernel);
  Growths all;
  ir::walk(kernel.body, [&](const Op& op) {
    if (!op.is<ir::Dot>() || op.as<ir::Dot>()->form != ir::Dot::Form::Plain) return;
    const ir::Type& a = kernel.type_of(ir::DotOp(op).a());
    const int step = kStepBytes / size_of(a.dtype);
    if (a.rank() != 2 || size_of(a.dtype) > 2 || a.shape[0] % instruction_rows != 0 || a.shape[1] % step == 0) return;
    const int extent = (a.shape[1] / step + 1) * step;
    Growths own;
    if (add_operand(defs, ir::DotOp(op).a(), {1, extent}, own) &&
        add_operand(defs, ir::DotOp(op).b(), {0, extent}, own))
      all.merge(own);
  });
  return all;
}

void keep_limit(ir::Builder& builder, Op& load, int axis) {
  const ir::AccessOp access(load);
  for (const ir::Subscript& span : load.access()->subscripts) {
    if (span.kind != ir::Subscript::Kind::Span || span.tile_axis != axis) continue;
    const Value length = builder.integer(builder.type_of(load.result()).shape[axis]);
    access.limit(span) =
        builder.apply(ScalarOp::Min, {access.limit(span), builder.apply(ScalarOp::Add, {access.index(span), length})});
  }
}

void grow(ir::Kernel& kernel, ir::Region& region, const Growths& growths) {
  for (Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& inner : op.regions) grow(kernel, inner, growths);
    if (const auto growth = op.results.empty() ? growths.end() : growths.find(op.result()); growth != growths.end()) {
      ir::Builder builder(kernel, region, op.position);
      if (op.is<ir::Load>()) keep_limit(builder, op, growth->second.axis);
      kernel.types[index_of(op.result())].shape[growth->second.axis] = growth->second.extent;
    }
    region.ops.push_back(std::move(op));
  }
}

}  // namespace

void pad_k(ir::Kernel& kernel, int instruction_rows) {
  const Growths growths = instruction_rows > 0 ? find_growths(kernel, instruction_rows) : Growths{};
  if (growths.empty()) return;
  grow(kernel, kernel.body, growths);
  simplify(kernel);
}

}  // namespace kiln
