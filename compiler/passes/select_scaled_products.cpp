#include "compiler/passes/select_scaled_products.h"

#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln {
namespace {

// Gives whether there was any.
bool select_in(ir::Region& region, const std::function<bool(const ir::Op&)>& is_native) {
  bool found = false;
  for (ir::Op& op : region.ops) {
    for (ir::Region& inner : op.regions) found = select_in(inner, is_native) || found;
    auto* dot = std::get_if<ir::Dot>(&op.kind);
    if (dot == nullptr || dot->form != ir::Dot::Form::Both) continue;
    found = true;
    const ir::DotOp operands(op);
    if (is_native && is_native(op)) {
      dot->form = ir::Dot::Form::Scaled;
      operands.a() = operands.a_codes();
      operands.b() = operands.b_codes();
      op.operands.resize(5);
    } else {
      *dot = {};
      op.operands.resize(3);
    }
  }
  return found;
}

}  // namespace

void select_scaled_products(ir::Kernel& kernel, const std::function<bool(const ir::Op&)>& is_native) {
  if (select_in(kernel.body, is_native)) simplify(kernel);
}

}  // namespace kiln
