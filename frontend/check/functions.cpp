#include "frontend/check/functions.h"

#include <algorithm>

#include "frontend/check/builtins.h"
#include "frontend/check/exits.h"
#include "frontend/check/expressions.h"
#include "frontend/check/statements.h"
#include "frontend/limits.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

using syntax::Definition;
using syntax::quoted;

bool is_known(const StaticValue& static_value) {
  const auto* tuple = static_value.as<Tuple>();
  return tuple != nullptr ? std::ranges::all_of(*tuple, is_known) : constant_of(static_value).has_value();
}

bool holds_run_time_values(const StaticValue& static_value) {
  if (const auto* tuple = static_value.as<Tuple>()) return std::ranges::any_of(*tuple, holds_run_time_values);
  if (const auto* range = static_value.as<Range>())
    return !range->lo.is_known() || !range->hi.is_known() || (range->step && !range->step->is_known());
  if (const auto* tile = static_value.as<Tile>()) return !tile->is_known();
  return static_value.is<Span>() || static_value.is<Tensor>();
}

void bind_captured(Context& context, const Closure& closure) {
  // In the IR, a combiner sees nothing but its parameters.
  const bool is_cut_off = context.place == Place::Combiner && closure.place != Place::Combiner;
  for (const auto& [name, value] : closure.captured) {
    context.scope->bind(name, is_cut_off && holds_run_time_values(value)
                                  ? Unusable{"is a run-time value from outside the `op` of a scan or a reduction; make "
                                             "it an item of the elements"}
                                  : value);
  }
}

// There is an argument for each parameter, or null for its default.
StaticValue expand(Context& context, const Function& function, const std::vector<const StaticValue*>& arguments) {
  const Definition& definition = *function.definition;
  // Two closures of one text may well call each other, so only the depth limits those.
  const auto is_this = [&](const auto& call) { return call.first == &definition; };
  if (function.closure == nullptr && std::ranges::any_of(context.calls, is_this))
    context.error("{} uses itself, and nothing can be recursive", quoted(definition.name.text));
  if (std::ssize(context.calls) == limits::kCallDepth)
    context.stop(fmt::format("calls and constants are nested more than {} deep", limits::kCallDepth));
  Scope scope;
  const Scoped in_scope(context.scope, &scope);
  const Scoped position(context.position, context.position);
  const int abandoned = context.abandoned;
  const Scoped enclosure(context.may_leave, Enclosure{.call = true});
  const std::size_t first = context.exits.size();
  StaticValue result;
  context.calls.emplace_back(&definition, context.position);
  context.attempt([&] {
    if (function.closure != nullptr) bind_captured(context, *function.closure);
    const std::size_t required = definition.parameters.size() - definition.defaults.size();
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      bind_names(context, definition.parameters[i],
                 arguments[i] != nullptr ? *arguments[i] : evaluate(context, definition.defaults[i - required]));
    }
    execute(context, definition.body);
    if (context.abandoned == abandoned) result = take_result(context, first);
  });
  context.exits.resize(first);
  context.calls.pop_back();
  if (context.abandoned != abandoned) throw StatementError{};
  return result;
}

}  // namespace

// A constant that emits ops, such as `iota(4)`, is worked out again wherever it is used.
StaticValue value_of_constant(Context& context, const Definition& definition) {
  if (const auto entry = context.constants.find(&definition); entry != context.constants.end()) return entry->second;
  StaticValue static_value = expand(context, {&definition}, {});
  if (is_known(static_value)) context.constants.emplace(&definition, static_value);
  return static_value;
}

StaticValue close_over(Context& context, const syntax::Expression& written) {
  Closure& closure = context.closures.emplace_back(Closure{context.place});
  for (const syntax::Expression& name : written.operands) {
    ++context.steps;
    const Binding* binding = context.scope->find(name.text);
    if (binding == nullptr) continue;
    const Unusable variable{"is a `var` from outside this `fn`; pass it as an argument"};
    closure.captured.emplace_back(name.text, binding->variable_of ? variable : binding->static_value);
    context.steps += items_in(binding->static_value);
  }
  return Function{.definition = written.definition.get(), .closure = &closure};
}

StaticValue call_definition(Context& context, const Function& function, Items items) {
  const Definition& definition = *function.definition;
  const std::size_t count = definition.parameters.size();
  const std::size_t required = count - definition.defaults.size();
  const bool has_labels = std::ranges::any_of(items, [](const Item& item) { return !item.label.empty(); });
  if (!has_labels && (items.size() < required || items.size() > count)) {
    context.error("{} takes {}{} argument{}, not {}", quoted(definition.name.text),
                  required < count ? fmt::format("{} to ", required) : "", count, count == 1 ? "" : "s", items.size());
  }
  std::vector<const StaticValue*> values(count);
  if (!has_labels) {
    std::ranges::transform(items, values.begin(), [](const Item& item) { return &item.static_value; });
    return expand(context, function, values);
  }
  std::vector<std::string_view> parameters;
  for (const syntax::Expression& parameter : definition.parameters) parameters.push_back(parameter.text);
  const Arguments arguments(context, definition.name.text, parameters, required, std::move(items));
  std::ranges::transform(parameters, values.begin(), [&](std::string_view parameter) {
    return arguments.find(parameter) != nullptr ? &arguments[parameter] : nullptr;
  });
  return expand(context, function, values);
}

}  // namespace kiln::check
