#include "frontend/check/gradient_rules.h"

#include "frontend/check/expressions.h"
#include "frontend/check/numbers.h"
#include "frontend/check/records.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

// Only a float in a `parallel` can have a gradient.
bool may_have_gradient(const Context& context, const Tile& tile) {
  return !tile.is_known() && is_float(tile.type.dtype) && context.place != Place::Host;
}

ir::Type cotangent_type(const Tile& tile) { return {widened(tile.type.dtype), tile.type.shape}; }

}  // namespace

StaticValue stop_gradient(Context& context, const Arguments& arguments) {
  StaticValue result = arguments["x"];
  if (!result.is<Tuple>()) arguments.tile("x");
  for (Tile* tile : tiles_in(result)) {
    if (!may_have_gradient(context, *tile)) continue;
    ir::Region rule{.parameters = {context.kernel.new_value(cotangent_type(*tile))}};
    *tile = context.tile(context.builder().add(ir::WithGradient{}, {*tile->value}, {tile->type}, {std::move(rule)})[0]);
  }
  return result;
}

StaticValue with_gradient(Context& context, const Arguments& arguments) {
  Tile y = arguments.tile("y");
  StaticValue inputs = arguments["xs"];
  if (!inputs.is<Tuple>()) arguments.tile("xs");
  if (!arguments["rule"].is<Function>()) context.error("`rule` must be a `fn`, but is {}", describe(arguments["rule"]));
  if (!is_float(y.type.dtype)) context.error("only a float has a gradient, and this is {}", describe(y));
  const std::vector<Tile*> xs = tiles_in(inputs);
  if (std::ranges::none_of(xs, [&](const Tile* x) { return may_have_gradient(context, *x); }) &&
      !may_have_gradient(context, y))
    return y;

  const Tile settled = settle(context, y);
  std::vector<ir::Value> operands = {context.value_of(settled)};
  std::vector<ir::Region> rule(1);
  {
    const Scoped inside(context.region, rule.data());
    const Scoped depth(context.run_time_depth, context.run_time_depth + 1);
    const Tile dy = context.tile(context.builder().parameter(cotangent_type(settled)));
    StaticValue gradients = call(context, arguments["rule"], {{dy, context.position}});
    if (!same_form(gradients, inputs))
      context.error("`rule` must give a gradient for {}, but gives {}", describe(inputs), describe(gradients));
    const std::vector<Tile*> dxs = tiles_in(gradients);
    for (std::size_t i = 0; i < xs.size(); ++i) {
      if (!may_have_gradient(context, *xs[i])) continue;
      const Tile dx = coerce(context, *dxs[i], widened(xs[i]->type.dtype));
      rule[0].yields.push_back(context.value_of(broadcast_to(context, dx, xs[i]->type.shape, "its input")));
      operands.push_back(*xs[i]->value);
    }
  }
  const auto writes = [](const ir::Op& op) { return !ir::effects_of(op).writes.empty(); };
  if (std::ranges::any_of(rule[0].ops, writes)) context.error("`rule` gives gradients, and cannot store");
  return context.tile(context.builder().add(ir::WithGradient{}, operands, {settled.type}, std::move(rule))[0]);
}

}  // namespace kiln::check
