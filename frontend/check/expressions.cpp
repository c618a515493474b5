#include "frontend/check/expressions.h"

#include <algorithm>
#include <array>

#include "frontend/check/builtins.h"
#include "frontend/check/functions.h"
#include "frontend/check/names.h"
#include "frontend/check/numbers.h"
#include "frontend/check/records.h"
#include "frontend/check/spans.h"
#include "frontend/check/tiles.h"
#include "frontend/syntax/habits.h"
#include "frontend/syntax/prelude.h"
#include "runtime/support/fail.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

using syntax::Expression;
using syntax::quoted;
using Kind = Expression::Kind;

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

// The tensor that a subscript loads from. `user` completes "... a tensor".
Tensor tensor_of(Context& context, const Expression& subscript, std::string_view user) {
  const StaticValue base = evaluate(context, subscript.operands[0]);
  if (!base.is<Tensor>()) context.error("{} a tensor, but this is {}", user, describe(base));
  return *base.as<Tensor>();
}

StaticValue evaluate_atomic(Context& context, const Expression& expression, const Builtin& builtin) {
  const auto op = static_cast<AtomicOp>(
      std::ranges::find(kAtomicNames, builtin.name.substr(builtin.name.find('_') + 1)) - kAtomicNames.begin());
  if (expression.operands.size() != 1 + builtin.parameters.size() || expression.operands[1].kind != Kind::Subscript) {
    context.error("`{0}` takes a part of a tensor and a value, as in `{0}(t[i], {1}v)`", builtin.name,
                  op == AtomicOp::Cas ? "expected, " : "");
  }
  const Tensor tensor = tensor_of(context, expression.operands[1], "an atomic works on");
  const Items indices = evaluate_items(context, expression.operands[1]);
  std::vector<Tile> values;
  for (const Expression& value : std::span(expression.operands).subspan(2)) {
    values.push_back(context.as_tile(evaluate(context, value), "the value of an atomic"));
    if (!value.label.empty()) context.error("the arguments of an atomic have no names");
  }
  context.position = expression.position;
  return update(context, tensor, indices, op, values.back(), values.front());
}

StaticValue evaluate_call(Context& context, const Expression& expression) {
  const StaticValue callee = evaluate(context, expression.operands[0]);
  const Builtin* builtin = callee.is<Function>() ? callee.as<Function>()->builtin : nullptr;
  if (builtin != nullptr && builtin->call == nullptr) return evaluate_atomic(context, expression, *builtin);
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
  if (const auto* tuple = base.as<Tuple>()) return (*tuple)[field_of(context, *tuple, expression.operands[1])];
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
  std::string hint = syntax::advice(syntax::Habit::Member, member);
  if (hint.empty() && (find_builtin(member) || syntax::prelude().contains(member)))
    hint = fmt::format("; write `{}(x)`", member);
  if (hint.empty()) hint = "; a span has `start`, and a tile or a tensor has `shape` and `dtype`";
  context.error("{} has no {}{}", describe(base), quoted(member), hint);
}

StaticValue evaluate_list(Context& context, const Expression& expression) {
  std::vector<Tile> items;
  for (const Expression& item : expression.operands)
    items.push_back(context.as_tile(evaluate(context, item), "an item of a tile"));
  context.position = expression.position;
  return stack(context, std::move(items));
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
    case Kind::List: return evaluate_list;
    case Kind::Function: return close_over;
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

}  // namespace

StaticValue evaluate(Context& context, const Expression& expression) {
  const Scoped deeper(context.nesting, context.nesting + 1);
  context.step(expression.position);
  StaticValue static_value = evaluator_of(expression.kind)(context, expression);
  context.position = expression.position;
  context.steps += items_in(static_value);  // each is copied
  if (expression.kind == Kind::Name) context.note_sighting(expression, static_value);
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
  if ((left.is<NewAxis>() || right.is<NewAxis>()) && (op.text == "==" || op.text == "!=")) {
    if (left.is<Tensor>() || right.is<Tensor>()) context.error("`has(t)` tells whether an optional tensor is there");
    return known_bool((left.index() == right.index()) == (op.text == "=="));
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
  if (function->definition != nullptr) return call_definition(context, *function, std::move(arguments));
  const Builtin& builtin = *function->builtin;
  if (builtin.call == nullptr) context.error("`{}` cannot be the `op` of a scan or a reduction", builtin.name);
  Arguments matched(context, builtin.name, builtin.parameters, builtin.required, std::move(arguments));
  matched.drop_none();
  return builtin.call(context, matched);
}

}  // namespace kiln::check
