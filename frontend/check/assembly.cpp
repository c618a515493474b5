#include "frontend/check/assembly.h"

#include "compiler/ir/assembly.h"
#include "frontend/check/expressions.h"
#include "frontend/check/numbers.h"
#include "frontend/check/records.h"
#include "frontend/limits.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

Tile as_operand(Context& context, const Tile& x) {
  if (size_of(x.type.dtype) == 1)
    context.error("`asm` works on registers of 16, 32 or 64 bits, and not on `{}`", name_of(x.type.dtype));
  return settle(context, x);
}

}  // namespace

StaticValue assembly(Context& context, const Arguments& arguments) {
  ir::Assembly code{arguments.text("target"), arguments.text("text")};
  if (!arguments["portable"].is<Function>()) {
    context.error("`asm` needs the `fn` that defines it, and runs in its place on other targets, not {}",
                  describe(arguments["portable"]));
  }
  Items items = arguments.all("inputs...");
  std::vector<Tile> inputs;
  ir::Shape shape;
  for (Item& item : items) {
    const Scoped at(context.position, item.position);
    inputs.push_back(as_operand(context, context.as_tile(item.static_value, "an input of `asm`")));
    shape = common_shape(context, shape, inputs.back().type.shape);
    item = {inputs.back(), item.position};
  }
  StaticValue result = call(context, arguments["portable"], items);
  const std::vector<Tile*> results = tiles_in(result);
  if (results.empty() || !same_form(result, result))
    context.error("the `fn` of an `asm` gives a tile or a tuple of tiles, and not {}", describe(result));
  for (Tile* tile : results) {
    *tile = broadcast_to(context, as_operand(context, *tile), shape, "the inputs of `asm`");
    code.results.push_back(tile->type.dtype);
  }
  const auto operands = static_cast<int>(results.size() + inputs.size());
  if (operands > limits::kAsmOperands)
    context.error("an `asm` has at most {} results and inputs", limits::kAsmOperands);
  if (const auto flaw = ir::flaw_in_assembly(code.target, code.text, operands)) context.error("in `asm`: {}", *flaw);
  if (context.place != Place::Iteration) return result;

  std::vector<ir::Value> values(1);
  for (const Tile& input : inputs)
    values.push_back(context.value_of(input.type.is_scalar() ? input : broadcast_to(context, input, shape)));
  for (Tile* tile : results) {
    values[0] = context.value_of(*tile);
    const ir::Elementwise kind{ScalarOp::Asm, static_cast<int>(context.kernel.assemblies.size())};
    context.kernel.assemblies.push_back(code);
    *tile = context.tile(context.builder().value(kind, values, tile->type));
    ++code.result;
  }
  return result;
}

}  // namespace kiln::check
