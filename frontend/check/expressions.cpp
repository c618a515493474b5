#include "frontend/check/expressions.h"

#include <algorithm>
#include <array>

#include "frontend/check/builtins.h"
#include "frontend/check/numbers.h"
#include "frontend/check/spans.h"
#include "frontend/check/statements.h"
#include "frontend/limits.h"
#include "frontend/scoped.h"
#include "runtime/support/fail.h"

namespace kiln::check {
namespace {

using syntax::Expression;
using syntax::quoted;
using Kind = Expression::Kind;

// Inlines a `fn`, or works out a `const`. There is an argument for each parameter.
StaticValue expand(Context& context, const syntax::Definition& definition, const Tuple& arguments) {
  if (std::ranges::any_of(context.calls, [&](const auto& call) { return call.first == &definition; })) {
    context.error("{} uses itself, and nothing can be recursive", quoted(definition.name.text));
  }
  if (std::ssize(context.calls) == limits::kCallDepth) {
    context.stop(fmt::format("calls and constants are nested more than {} deep", limits::kCallDepth));
  }
  Scope scope;
  const Scoped in_scope(context.scope, &scope);
  const Scoped position(context.position, context.position);
  const int abandoned = context.abandoned;
  std::optional<StaticValue> result;
  context.calls.emplace_back(&definition, context.position);
  context.attempt([&] {
    for (std::size_t i = 0; i < arguments.size(); ++i) bind_names(context, definition.parameters[i], arguments[i]);
    result = execute(context, definition.body);
  });
  context.calls.pop_back();
  if (context.abandoned != abandoned) throw StatementError{};
  return result.value_or(Tuple{});
}

bool is_known(const StaticValue& static_value) {
  const auto* tuple = static_value.as<Tuple>();
  return tuple != nullptr ? std::ranges::all_of(*tuple, is_known) : constant_of(static_value).has_value();
}

// A constant that emits ops, such as `iota(4)`, is worked out again wherever it is used.
StaticValue value_of_constant(Context& context, const syntax::Definition& definition) {
  if (const auto entry = context.constants.find(&definition); entry != context.constants.end()) return entry->second;
  StaticValue static_value = expand(context, definition, {});
  if (is_known(static_value)) context.constants.emplace(&definition, static_value);
  return static_value;
}

[[noreturn]] void unknown_name(Context& context, std::string_view name) {
  if (name == "_") context.error("`_` discards a value, and cannot be read");
  std::vector<std::string_view> names = builtin_names();
  for (const std::string_view local : context.scope->names()) names.push_back(local);
  for (const auto& definitions : context.sources.defined) {
    for (const auto& entry : definitions) names.push_back(entry.first);
  }
  context.error("unknown name {}{}", quoted(name), syntax::suggest(name, names));
}

StaticValue look_up(Context& context, const Expression& name) {
  if (const Binding* binding = context.scope->find(name.text)) {
    const auto* unusable = binding->static_value.as<Unusable>();
    if (unusable == nullptr) return binding->static_value;
    if (unusable->reason.empty()) throw StatementError{};
    context.error("{} {}", quoted(name.text), unusable->reason);
  }
  const auto [definition, rival] = context.global(name);
  if (rival != nullptr) {
    context.error("{} is defined in both {} and {}", quoted(name.text),
                  context.sources.files[definition->name.position.file].name,
                  context.sources.files[rival->name.position.file].name);
  }
  if (definition != nullptr)
    return definition->is_const ? value_of_constant(context, *definition) : Function{definition};
  if (std::optional<StaticValue> builtin = find_builtin(name.text)) return std::move(*builtin);
  unknown_name(context, name.text);
}

Tile operand_of(Context& context, std::string_view op, const StaticValue& static_value) {
  const auto* given = static_value.as<Tile>();
  const Tile tile = given != nullptr ? *given : context.as_tile(static_value, fmt::format("an operand of `{}`", op));
  if ((op == "!" || op == "&&" || op == "||") && tile.type.dtype != DType::Bool) {
    context.error("`{}` takes `bool`, not {}; `{}` works on bits", op, describe(tile), op == "!" ? "~" : op.substr(1));
  }
  return tile;
}

StaticValue evaluate_unary(Context& context, const Expression& expression) {
  const std::string_view op = expression.operators[0].text;
  const StaticValue operand = evaluate(context, expression.operands[0]);
  context.position = expression.position;
  return apply(context, op == "-" ? ScalarOp::Neg : ScalarOp::Not, {operand_of(context, op, operand)}, op);
}

StaticValue evaluate_chain(Context& context, const Expression& chain) {
  StaticValue result = evaluate(context, chain.operands[0]);
  for (std::size_t i = 0; i < chain.operators.size(); ++i) {
    const syntax::Operator& op = chain.operators[i];
    // What a compile-time value has settled is not looked at, so `has(z) && z[i] > 0` is fine with no `z`.
    const auto* left = result.as<Tile>();
    const bool is_flag = left != nullptr && left->is_known() && left->type.dtype == DType::Bool;
    if (is_flag && op.text == (left->bits != 0 ? "||" : "&&")) break;
    const StaticValue right = evaluate(context, chain.operands[i + 1]);
    result = apply_operator(context, op, result, right);
  }
  return result;
}

StaticValue evaluate_range(Context& context, const Expression& range) {
  const auto bound = [&](std::size_t i) {
    return as_index(context, evaluate(context, range.operands[i]), "a bound of a range");
  };
  return Range{.lo = bound(0), .hi = bound(1)};
}

int items_in(const Tuple& tuple) {
  int count = 0;
  for (const StaticValue& item : tuple) count += 1 + (item.is<Tuple>() ? items_in(*item.as<Tuple>()) : 0);
  return count;
}

StaticValue evaluate_tuple(Context& context, const Expression& expression) {
  Tuple tuple;
  for (const Expression& item : expression.operands) tuple.push_back(evaluate(context, item));
  context.position = expression.position;
  if (items_in(tuple) > limits::kTupleItems) {
    context.error("a tuple has at most {} items, counting those of the tuples in it", limits::kTupleItems);
  }
  return tuple;
}

// The tensor that a subscript loads from. `user` completes "... a tensor".
Tensor tensor_of(Context& context, const Expression& subscript, std::string_view user) {
  const StaticValue base = evaluate(context, subscript.operands[0]);
  if (!base.is<Tensor>()) context.error("{} a tensor, but this is {}", user, describe(base));
  return *base.as<Tensor>();
}

StaticValue evaluate_atomic(Context& context, const Expression& expression, std::string_view name) {
  if (expression.operands.size() != 3 || expression.operands[1].kind != Kind::Subscript) {
    context.error("`{0}` takes a part of a tensor and a value, as in `{0}(t[i], v)`", name);
  }
  const Tensor tensor = tensor_of(context, expression.operands[1], "an atomic works on");
  const Items indices = evaluate_items(context, expression.operands[1]);
  const Tile value = context.as_tile(evaluate(context, expression.operands[2]), "the value of an atomic");
  context.position = expression.position;
  store(context, tensor, indices, value, op_named(name));
  return Tuple{};
}

StaticValue evaluate_call(Context& context, const Expression& expression) {
  const StaticValue callee = evaluate(context, expression.operands[0]);
  const Builtin* builtin = callee.is<Function>() ? callee.as<Function>()->builtin : nullptr;
  if (builtin != nullptr && builtin->call == nullptr) return evaluate_atomic(context, expression, builtin->name);
  return call(context, callee, evaluate_items(context, expression));
}

StaticValue evaluate_subscript(Context& context, const Expression& expression) {
  const StaticValue base = evaluate(context, expression.operands[0]);
  return subscript(context, base, evaluate_items(context, expression));
}

StaticValue evaluate_else(Context& context, const Expression& expression) {
  const Tensor tensor = tensor_of(context, expression.operands[0], "`else` follows a load from");
  const Items indices = evaluate_items(context, expression.operands[0]);
  const Tile fill = context.as_tile(evaluate(context, expression.operands[1]), "what follows `else`");
  context.position = expression.position;
  return load(context, tensor, indices, fill);
}

StaticValue evaluate_member(Context& context, const Expression& expression) {
  const StaticValue base = evaluate(context, expression.operands[0]);
  const std::string_view member = expression.operands[1].text;
  if (const auto* span = base.as<Span>(); span != nullptr && member == "start") return span->start;
  if (const auto* tensor = base.as<Tensor>()) {
    if (member == "dtype") return tensor->dtype;
    if (member == "shape") return Tuple(tensor->extents.begin(), tensor->extents.end());
  }
  if (const auto* tile = base.as<Tile>()) {
    Tuple shape;
    for (const int extent : tile->type.shape) shape.emplace_back(known_integer(extent));
    if (member == "dtype") return settle(context, *tile).type.dtype;
    if (member == "shape") return shape;
  }
  context.position = expression.operands[1].position;
  context.error("{} has no {}; a span has `start`, and a tile or a tensor has `shape` and `dtype`", describe(base),
                quoted(member));
}

StaticValue evaluate_leaf(Context& /*context*/, const Expression& leaf) {
  switch (leaf.kind) {
    case Kind::Integer: return literal(static_cast<std::int64_t>(leaf.bits) < 0 ? DType::U64 : DType::I64, leaf.bits);
    case Kind::Real: return literal(DType::F64, leaf.bits);
    case Kind::Bool: return known(DType::Bool, leaf.bits);
    case Kind::String: return Text{leaf.text};
    case Kind::Whole: return WholeAxis{};
    default: bug("this expression is not a leaf");
  }
}

// Called through a pointer, so that deep nesting takes little stack.
auto evaluator_of(Kind kind) -> StaticValue (*)(Context&, const Expression&) {
  switch (kind) {
    case Kind::Name: return look_up;
    case Kind::Unary: return evaluate_unary;
    case Kind::Chain: return evaluate_chain;
    case Kind::Range: return evaluate_range;
    case Kind::Tuple: return evaluate_tuple;
    case Kind::Call: return evaluate_call;
    case Kind::Subscript: return evaluate_subscript;
    case Kind::Else: return evaluate_else;
    case Kind::Member: return evaluate_member;
    case Kind::Integer:
    case Kind::Real:
    case Kind::Bool:
    case Kind::String:
    case Kind::Whole: break;
  }
  return evaluate_leaf;
}

ScalarOp op_of(std::string_view symbol) {
  using enum ScalarOp;
  constexpr std::array<std::pair<std::string_view, ScalarOp>, 18> table = {{
      {"+", Add},
      {"-", Sub},
      {"*", Mul},
      {"/", Div},
      {"%", Mod},
      {"<<", Shl},
      {">>", Shr},
      {"&", And},
      {"&&", And},
      {"|", Or},
      {"||", Or},
      {"^", Xor},
      {"==", Eq},
      {"!=", Ne},
      {"<", Lt},
      {">", Lt},
      {"<=", Le},
      {">=", Le},
  }};
  for (const auto& [text, op] : table) {
    if (text == symbol) return op;
  }
  bug("`{}` is not an operator", symbol);
}

StaticValue call_definition(Context& context, const syntax::Definition& definition, Items items) {
  const std::size_t count = definition.parameters.size();
  if (items.size() != count) {
    context.error("{} takes {} argument{}, not {}", quoted(definition.name.text), count, count == 1 ? "" : "s",
                  items.size());
  }
  Tuple values;
  if (std::ranges::all_of(items, [](const Item& item) { return item.label.empty(); })) {
    for (Item& item : items) values.push_back(std::move(item.static_value));
  } else {
    std::vector<std::string_view> parameters;
    for (const Expression& parameter : definition.parameters) parameters.push_back(parameter.text);
    const Arguments arguments(context, definition.name.text, parameters, count, std::move(items));
    for (const std::string_view parameter : parameters) values.push_back(arguments[parameter]);
  }
  return expand(context, definition, values);
}

}  // namespace

StaticValue evaluate(Context& context, const Expression& expression) {
  const Scoped deeper(context.nesting, context.nesting + 1);
  context.step(expression.position);
  StaticValue static_value = evaluator_of(expression.kind)(context, expression);
  context.position = expression.position;
  if (const auto* tuple = static_value.as<Tuple>()) context.steps += items_in(*tuple);  // each is copied
  return static_value;
}

Items evaluate_items(Context& context, const Expression& expression) {
  Items items;
  for (std::size_t i = 1; i < expression.operands.size(); ++i) {
    const Expression& item = expression.operands[i];
    items.push_back({evaluate(context, item), item.position, item.label});
  }
  context.position = expression.position;
  return items;
}

StaticValue apply_operator(Context& context, const syntax::Operator& op, const StaticValue& left,
                           const StaticValue& right) {
  context.position = op.position;
  const ScalarOp scalar_op = op_of(op.text);
  if (left.is<Span>() && (op.text == "+" || op.text == "-")) return shift(context, *left.as<Span>(), scalar_op, right);
  if (right.is<Span>() && op.text == "+") return shift(context, *right.as<Span>(), scalar_op, left);
  if (left.is<DType>() && right.is<DType>() && (op.text == "==" || op.text == "!=")) {
    return known_bool((*left.as<DType>() == *right.as<DType>()) == (op.text == "=="));
  }
  std::vector<Tile> operands = {operand_of(context, op.text, left), operand_of(context, op.text, right)};
  common_shape(context, operands[0].type.shape, operands[1].type.shape);  // so that an error has them in written order
  if (op.text == ">" || op.text == ">=") std::swap(operands[0], operands[1]);
  return apply(context, scalar_op, std::move(operands), op.text);
}

StaticValue subscript(Context& context, const StaticValue& base, const Items& indices) {
  if (const auto* tensor = base.as<Tensor>()) return load(context, *tensor, indices);
  if (const auto* tile = base.as<Tile>()) return extract(context, *tile, indices);
  if (const auto* tuple = base.as<Tuple>()) return (*tuple)[position_in_tuple(context, tuple->size(), indices)];
  context.error("{} cannot be indexed", describe(base));
}

StaticValue call(Context& context, const StaticValue& callee, Items arguments) {
  if (const auto* type = callee.as<DType>()) {
    return cast(context, Arguments(context, name_of(*type), {"x"}, 1, std::move(arguments)).tile("x"), *type);
  }
  const auto* function = callee.as<Function>();
  if (function == nullptr) context.error("{} cannot be called", describe(callee));
  if (function->definition != nullptr) return call_definition(context, *function->definition, std::move(arguments));
  const Builtin& builtin = *function->builtin;
  if (builtin.call == nullptr) context.error("`{}` cannot be the `op` of a scan or a reduction", builtin.name);
  return builtin.call(context, {context, builtin.name, builtin.parameters, builtin.required, std::move(arguments)});
}

}  // namespace kiln::check
