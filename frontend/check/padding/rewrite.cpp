#include "frontend/check/padding/rewrite.h"

#include <utility>

#include "compiler/ir/operands.h"
#include "compiler/passes/monoid.h"
#include "runtime/support/overloaded.h"

namespace kiln::check::padding {
namespace {

using enum ScalarOp;
using ir::Value;

class Rewriter {
 public:
  Rewriter(ir::Kernel& kernel, const Masks& masks, const Edits& edits)
      : kernel_(kernel), masks_(masks), edits_(edits) {}

  void run(ir::Region& region) {
    for (ir::Op& op : std::exchange(region.ops, {})) {
      for (ir::Region& inner : op.regions) run(inner);
      if (const auto edit = edits_.find(&op); edit != edits_.end()) {
        ir::Builder builder(kernel_, region, op.position);
        for (const Fill& one : edit->second.fills) fill(builder, op, one);
        if (!edit->second.skipped.empty()) skip(builder, op, edit->second.skipped);
        if (edit->second.drops_codes) {
          op.kind = ir::Dot{};
          op.operands.resize(3);
        } else {
          for (const Mask& mask : edit->second.depth) mask_scales(builder, op, mask);
        }
      }
      region.ops.push_back(std::move(op));
    }
  }

 private:
  // A block that is all padding gets a scale of 1, since 0 times NaN is NaN.
  void mask_scales(ir::Builder& builder, ir::Op& op, const Mask& mask) const {
    const ir::DotOp dot(op);
    const int blocks = builder.type_of(dot.b_scales()).shape[0];
    const Value live =
        builder.reshape(masks_.emit(builder, mask, {blocks * ir::kScaleBlock}), {blocks, ir::kScaleBlock});
    const Value firsts = builder.slice(live, {0, 0}, {blocks, 1});
    const Value one = builder.literal(DType::E8M0, from_double(DType::E8M0, 1));
    for (const auto& [scales, is_live] :
         {std::pair(&dot.a_scales(), builder.reshape(firsts, {1, blocks})), std::pair(&dot.b_scales(), firsts)})
      *scales =
          builder.apply(ScalarOp::Select, {builder.broadcast(is_live, builder.type_of(*scales).shape), *scales, one});
  }

  void fill(ir::Builder& builder, ir::Op& op, const Fill& fill) const {
    const ir::Type type = builder.type_of(op.operands[fill.operand]);
    const Overloaded value_of{
        [&](Bits bits) { return builder.literal(type.dtype, bits); },
        [&](Value value) { return value; },
        [&](Stored) {
          std::vector<Value> operands = op.operands;
          operands[0] = builder.literal(type.dtype, 0);
          return builder.value(ir::Load{*op.access()}, std::move(operands), type);
        },
    };
    const Value live = masks_.emit(builder, fill.mask, type.shape);
    op.operands[fill.operand] =
        builder.apply(Select, {live, op.operands[fill.operand], std::visit(value_of, fill.with)});
  }

  void skip(ir::Builder& builder, ir::Op& op, const std::vector<Mask>& masks) {
    const ir::Shape shape = builder.type_of(op.source()).shape;
    Value live = masks_.emit(builder, masks[0], shape);
    for (const Mask& mask : std::span(masks).subspan(1)) {
      live = builder.apply(And, {live, masks_.emit(builder, mask, shape)});
    }
    const std::ptrdiff_t count = std::ssize(op.results);
    if (op.is<ir::Scan>() && op.as<ir::Scan>()->has_init) {
      const ir::Shape of_init = builder.type_of(op.operands[count]).shape;
      op.operands.insert(op.operands.begin() + 2 * count, builder.broadcast(builder.literal(DType::Bool, 1), of_init));
    }
    op.operands.insert(op.operands.begin() + count, live);
    op.results.push_back(kernel_.new_value({DType::Bool, builder.type_of(op.result()).shape}));
    ir::FoldOp(op).combiner() = skipping(kernel_, ir::FoldOp(op).combiner(), op.position);
  }

  ir::Kernel& kernel_;
  const Masks& masks_;
  const Edits& edits_;
};

void remove_marks(ir::Region& region, const SpanNotes& notes, std::unordered_map<Value, Value>& marked) {
  const auto rename = [&](std::vector<Value>& values) {
    for (Value& value : values) {
      if (const auto found = marked.find(value); found != marked.end()) value = found->second;
    }
  };
  const auto is_mark = [&](const ir::Op& op) {
    return op.is<ir::Reshape>() && notes.assignments.contains(op.result());
  };
  for (ir::Op& op : region.ops) {
    rename(op.operands);
    for (ir::Region& inner : op.regions) remove_marks(inner, notes, marked);
    if (is_mark(op)) marked[op.result()] = op.source();
  }
  rename(region.yields);
  std::erase_if(region.ops, is_mark);
}

}  // namespace

void rewrite(ir::Kernel& kernel, const SpanNotes& notes, const Masks& masks, const Edits& edits) {
  if (!edits.empty()) Rewriter(kernel, masks, edits).run(kernel.body);
  std::unordered_map<Value, Value> marked;
  if (!notes.assignments.empty()) remove_marks(kernel.body, notes, marked);
}

}  // namespace kiln::check::padding
