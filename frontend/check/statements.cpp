#include "frontend/check/statements.h"

#include "frontend/check/branches.h"
#include "frontend/check/control.h"
#include "frontend/check/exits.h"
#include "frontend/check/expressions.h"
#include "frontend/check/numbers.h"
#include "frontend/check/records.h"
#include "frontend/check/spans.h"
#include "frontend/check/views.h"
#include "frontend/syntax/prelude.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

using syntax::Expression;
using syntax::quoted;
using syntax::Statement;

const Tuple& unpack(Context& context, const StaticValue& static_value, std::size_t count) {
  const auto* tuple = static_value.as<Tuple>();
  if (tuple == nullptr || tuple->size() != count) {
    context.error("expected a tuple of {} here, but the value is {}", count, describe(static_value));
  }
  return *tuple;
}

StaticValue variable_from(Context& context, const StaticValue& static_value) {
  if (const auto* tuple = static_value.as<Tuple>()) {
    Tuple items;
    for (const StaticValue& item : *tuple) items.push_back(in_place_of(item, variable_from(context, item)));
    return items;
  }
  return context.tile(context.value_of(widen(context, context.as_tile(static_value, "the value of a `var`"))));
}

// In place, since loops hold pointers to the tiles of the variables that they carry.
void overwrite(Context& context, StaticValue& variable, const StaticValue& value, const Binding& binding) {
  if (auto* tuple = std::get_if<Tuple>(&variable)) {
    const Tuple& items = unpack(context, value, tuple->size());
    for (std::size_t i = 0; i < items.size(); ++i) overwrite(context, (*tuple)[i], items[i], binding);
    return;
  }
  Tile& tile = std::get<Tile>(variable);
  const Tile converted = coerce(context, context.as_tile(value, "what is assigned"), tile.type.dtype);
  const ir::Value spread = context.value_of(broadcast_to(context, converted, tile.type.shape, quoted(binding.name)));
  tile.value = mark_assignment(context, spread, {.old = *tile.value, .first_span = binding.first_span});
}

void assign(Context& context, const Expression& target, const syntax::Operator& op, const StaticValue& value);

void assign_name(Context& context, const Expression& name, const syntax::Operator& op, const StaticValue& value) {
  if (name.text == "_" && op.text.empty()) return;
  const StaticValue old = evaluate(context, name);
  Binding* binding = context.scope->find(name.text);
  if (old.is<Tensor>()) context.error("a store names a part of the tensor, as in `{}[i] = ...`", name.text);
  if (binding == nullptr || !binding->variable_of) {
    context.error("{} cannot be assigned; only a `var` can", quoted(name.text));
  }
  if (binding->variable_of != context.place) {
    context.error("{} is declared outside the `parallel`, whose iterations cannot assign it", quoted(name.text));
  }
  check_fields(context, old, value);
  overwrite(context, binding->static_value, op.text.empty() ? value : apply_operator(context, op, old, value),
            *binding);
}

void assign_part(Context& context, const Expression& target, const syntax::Operator& op, StaticValue value) {
  StaticValue base = evaluate(context, target.operands[0]);
  const Items indices = evaluate_items(context, target);
  if (!op.text.empty()) value = apply_operator(context, op, subscript(context, base, indices), value);
  context.position = target.position;
  if (const auto* tensor = base.as<Tensor>()) {
    return store(context, *tensor, indices, context.as_tile(value, "what is stored"));
  }
  if (auto* tuple = std::get_if<Tuple>(&base)) {
    StaticValue& item = (*tuple)[position_in_tuple(context, tuple->size(), indices)];
    item = in_place_of(item, value);
  } else {
    const Tile whole = settle(context, context.as_tile(base, "what is indexed"));
    const Binding* variable = context.scope->find(root_of(target).text);
    base = replace(context, whole, indices, context.as_tile(value, "what is assigned"),
                   variable != nullptr ? variable->first_span : 0);
  }
  assign(context, target.operands[0], {}, base);
}

void assign_field(Context& context, const Expression& target, const syntax::Operator& op, const StaticValue& value) {
  StaticValue base = evaluate(context, target.operands[0]);
  auto* record = std::get_if<Tuple>(&base);
  if (record == nullptr) context.error("only a `var` or a part of a tensor can be assigned");
  StaticValue& item = (*record)[field_of(context, *record, target.operands[1])];
  item = in_place_of(item, op.text.empty() ? value : apply_operator(context, op, item, value));
  assign(context, target.operands[0], {}, base);
}

void assign(Context& context, const Expression& target, const syntax::Operator& op, const StaticValue& value) {
  context.position = target.position;
  if (target.kind == Expression::Kind::Name) return assign_name(context, target, op, value);
  if (target.kind == Expression::Kind::Subscript) return assign_part(context, target, op, value);
  if (target.kind == Expression::Kind::Member) return assign_field(context, target, op, value);
  if (target.kind != Expression::Kind::Tuple) context.error("only a `var` or a part of a tensor can be assigned");
  if (!target.operands.empty() && !target.operands[0].label.empty())
    context.error("a record unpacks by position, as in `(a, b) = record`");
  const Tuple& items = unpack(context, value, target.operands.size());
  for (std::size_t i = 0; i < items.size(); ++i) assign(context, target.operands[i], op, items[i]);
}

std::string message_of(const Statement& claim) {
  return claim.values.size() > 1 ? syntax::unquote(claim.values[1].text) : quoted(claim.values[0].text) + " must hold";
}

Tile as_mask(Context& context, const StaticValue& static_value, std::string_view role) {
  Tile mask = context.as_tile(static_value, role);
  if (mask.type.dtype != DType::Bool) context.error("{} must be `bool`, but is {}", role, describe(mask));
  return mask;
}

void require(Context& context, const Statement& statement) {
  const std::string_view role = "the condition of `require`";
  const StaticValue static_value = evaluate(context, statement.values[0]);
  const Tile condition =
      context.place == Place::Host ? context.as_condition(static_value, role) : as_mask(context, static_value, role);
  context.position = statement.position;
  if (condition.is_known()) {
    if (condition.bits != 0) return;
    if (syntax::is_in_prelude(statement.position)) context.abandon(message_of(statement));
    if (context.unmet == nullptr) throw RequireFailed{statement.position, message_of(statement)};
    context.unmet->push_back({statement.position, message_of(statement)});
  } else if (context.place != Place::Host) {
    context.need_iteration("check a run-time `require`");
    context.builder().add(ir::Assert{message_of(statement), true}, {*condition.value}, {});
  } else if (context.run_time_depth > 0) {
    context.error("outside a `parallel`, a run-time `require` cannot stand in a run-time `if`; use `||`");
  } else {
    context.builder().add(ir::Require{message_of(statement)}, {*condition.value}, {});
  }
}

void assert_true(Context& context, const Statement& statement) {
  if (context.place == Place::Host) context.error("`assert` stands inside a `parallel`; here, use `require`");
  context.need_iteration("assert");
  const Tile condition = as_mask(context, evaluate(context, statement.values[0]), "the condition of `assert`");
  context.position = statement.position;
  context.builder().add(ir::Assert{message_of(statement)}, {context.value_of(condition)}, {});
}

void scratch(Context& context, const Statement& statement) {
  if (context.place != Place::Host || context.run_time_depth > 0) {
    context.error("`scratch` stands in the kernel's own body, outside any `parallel`");
  }
  if (std::ssize(statement.values) - 1 > kMaxTensorRank) context.error("a tensor has at most {} axes", kMaxTensorRank);
  Tensor tensor{.name = statement.targets[0].text};
  tensor.dtype = context.as_type(evaluate(context, statement.values[0]), "the type of `scratch`");
  for (std::size_t i = 1; i < statement.values.size(); ++i) {
    const Tile extent = as_index(context, evaluate(context, statement.values[i]), "a size");
    if (extent.is_known() && static_cast<std::int64_t>(extent.bits) < 0)
      context.error("a size cannot be {}", describe(extent));
    tensor.extents.push_back(apply(context, ScalarOp::Max, {extent, known_integer(0)}));
  }
  context.scope->bind(tensor.name, declare_tensor(context, tensor, Access::InOut, std::nullopt));
}

void call_for_effect(Context& context, const Statement& statement) {
  const Expression& callee = statement.values[0].operands[0];
  const StaticValue result = evaluate(context, statement.values[0]);
  const bool is_users = callee.kind != Expression::Kind::Name || context.scope->find(callee.text) != nullptr ||
                        context.global(callee).definition != nullptr;
  if (!is_users && !result.is<Tuple>() && !callee.text.starts_with("atomic_"))
    context.error("the result of {} is not used", quoted(callee.text));
}

void execute_one(Context& context, const Statement& statement) {
  using enum Statement::Kind;
  const Scoped deeper(context.nesting, context.nesting + 1);
  context.step(statement.position);
  switch (statement.kind) {
    case Let:
    case Var:
      return bind_names(context, statement.targets[0], evaluate(context, statement.values[0]), statement.kind == Var);
    case Assign: return assign(context, statement.targets[0], statement.op, evaluate(context, statement.values[0]));
    case For: return execute_for(context, statement);
    case Parallel: return execute_parallel(context, statement);
    case Require: return require(context, statement);
    case Assert: return assert_true(context, statement);
    case Scratch: return scratch(context, statement);
    case Call: return call_for_effect(context, statement);
    case If: return execute_if(context, statement);
    case Unroll: return execute_unrolled(context, statement);
    case While: return execute_while(context, statement);
    case Return:
    case Break:
    case Continue: return leave(context, statement);
  }
}

}  // namespace

void execute(Context& context, std::span<const Statement> block) {
  using enum Statement::Kind;
  const Scope::Nested nested(*context.scope);
  const std::size_t first = context.exits.size();
  for (; !block.empty() && context.exits.size() == first; block = block.subspan(1)) {
    const Statement& statement = block.front();
    if (context.attempt([&] { execute_one(context, statement); })) continue;
    context.exits.resize(first);
    if (statement.kind == Let || statement.kind == Var || statement.kind == Scratch)
      bind_unusable(context, statement.targets[0]);
  }
  if (block.empty()) return;
  const Scoped deeper(context.nesting, context.nesting + 2);
  unless_left(context, first, none_taken(context, first), block, [&] { execute(context, block); });
}

void bind_names(Context& context, const Expression& pattern, const StaticValue& static_value, bool is_variable) {
  context.position = pattern.position;
  if (pattern.kind == Expression::Kind::Tuple) {
    const Tuple& items = unpack(context, static_value, pattern.operands.size());
    for (std::size_t i = 0; i < items.size(); ++i) bind_names(context, pattern.operands[i], items[i], is_variable);
  } else if (pattern.text == "_") {
    return;
  } else if (is_variable) {
    context.scope->bind(pattern.text, variable_from(context, static_value), context.place,
                        static_cast<int>(context.span_notes.spans.size()));
  } else {
    context.scope->bind(pattern.text, static_value);
  }
  if (pattern.kind == Expression::Kind::Name)
    context.note_sighting(pattern, context.scope->find(pattern.text)->static_value);
}

void bind_unusable(Context& context, const Expression& pattern) {
  if (pattern.kind == Expression::Kind::Name) context.scope->bind(pattern.text, Unusable{});
  for (const Expression& item : pattern.operands) bind_unusable(context, item);
}

const Expression& root_of(const Expression& target) {
  const Expression* root = &target;
  while (root->kind == Expression::Kind::Subscript || root->kind == Expression::Kind::Member)
    root = root->operands.data();
  return *root;
}

Tensor declare_tensor(Context& context, Tensor tensor, Access access, std::optional<int> parameter) {
  if (!parameter || tensor.extents.empty()) require_whole_bytes(context, tensor);  // A launch checks a parameter's.
  ir::Tensor declared{std::string(tensor.name), tensor.dtype, access, parameter};
  for (const Tile& extent : tensor.extents) declared.extents.push_back(context.value_of(extent));
  tensor.index = static_cast<int>(context.kernel.tensors.size());
  context.kernel.tensors.push_back(std::move(declared));
  return tensor;
}

}  // namespace kiln::check
