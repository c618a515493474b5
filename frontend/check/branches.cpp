#include "frontend/check/branches.h"

#include "frontend/check/exits.h"
#include "frontend/check/numbers.h"
#include "frontend/check/spans.h"
#include "frontend/check/statements.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

using syntax::Expression;
using syntax::Statement;

// What an exit has where it is not taken.
ir::Value zeros(ir::Builder builder, const ir::Type& type) {
  return builder.broadcast(builder.literal(type.dtype, 0), type.shape);
}

// Where there are only scalars and no effects, both branches are worked out and selects choose.
std::pair<bool, bool> flatten(Context& context, const Assigned& assigned, const Tile& condition,
                              const std::function<void()>& then, const std::function<void()>& otherwise) {
  const auto run = [&](const std::function<void()>& side, bool if_true) {
    const std::size_t first = context.exits.size();
    side();
    const bool leaves = has_left(context, first);
    for (Exit& exit : std::span(context.exits).subspan(first)) {
      const Tile is_run = if_true ? condition : apply(context, ScalarOp::Not, {condition});
      exit.is_taken = apply(context, ScalarOp::And, {is_run, exit.is_taken});
    }
    return leaves;
  };
  const std::vector<ir::Value> before = assigned.values();
  const bool first_leaves = run(then, true);
  std::vector<ir::Value> merged = assigned.values();
  assigned.set(before);
  const bool second_leaves = run(otherwise, false);
  const std::vector<ir::Value> others = assigned.values();
  for (std::size_t i = 0; i < merged.size(); ++i)
    merged[i] = context.builder().apply(ScalarOp::Select, {*condition.value, merged[i], others[i]});
  assigned.set(merged);
  return {first_leaves, second_leaves};
}

}  // namespace

Assigned::Assigned(Context& context, std::span<const Statement> statements) : context_(context) {
  for (const Statement& statement : statements) visit(statement);
}

std::vector<ir::Value> Assigned::values() const {
  std::vector<ir::Value> values;
  for (const Tile* tile : tiles_) values.push_back(*tile->value);
  return values;
}

std::vector<ir::Type> Assigned::types() const {
  std::vector<ir::Type> types;
  for (const Tile* tile : tiles_) types.push_back(tile->type);
  return types;
}

void Assigned::set(const std::vector<ir::Value>& values) const {
  for (std::size_t i = 0; i < tiles_.size(); ++i) tiles_[i]->value = values[i];
}

void Assigned::end_trip(const StaticValue& item, const std::vector<ir::Value>& before) const {
  for (std::size_t i = 0; i < tiles_.size() && item.is<Span>(); ++i) {
    tiles_[i]->value = mark_assignment(context_, *tiles_[i]->value,
                                       {.old = before[i], .first_span = *item.as<Span>()->origin, .ends_trip = true});
  }
}

void Assigned::visit(const Statement& statement) {
  ++context_.steps;
  if (statement.kind == Statement::Kind::Assign) visit(statement.targets[0]);
  for (const Statement& inner : statement.body) visit(inner);
  for (const Statement& inner : statement.otherwise) visit(inner);
}

void Assigned::visit(const Expression& target) {
  const Expression& root = root_of(target);
  if (root.kind == Expression::Kind::Tuple) {
    for (const Expression& item : root.operands) visit(item);
  }
  Binding* binding = context_.scope->find(root.text);
  if (binding == nullptr || binding->variable_of != context_.place || !seen_.insert(binding).second) return;
  for (Tile* tile : tiles_in(binding->static_value)) tiles_.push_back(tile);
}

std::pair<bool, bool> branch(Context& context, const Assigned& assigned, const Tile& condition,
                             const std::function<void()>& then, const std::function<void()>& otherwise) {
  const Scoped deeper(context.run_time_depth, context.run_time_depth + 1);
  const Scoped position(context.position, context.position);
  if (context.place != Place::Iteration) return flatten(context, assigned, condition, then, otherwise);
  const std::vector<ir::Value> before = assigned.values();
  const std::size_t first = context.exits.size();
  std::vector<ir::Region> regions(2);
  std::array<bool, 2> leaves = {};
  std::array<std::size_t, 2> passed = {};  // by each, for its exits
  for (const std::size_t side : {0U, 1U}) {
    const Scoped inside(context.region, &regions[side]);
    const Scoped at(context.position, context.position);
    const std::size_t own = context.exits.size();
    (side == 0 ? then : otherwise)();
    leaves[side] = has_left(context, own);
    passed[side] = tiles_to_pass_out(context, own).size();
    regions[side].yields = assigned.values();
    assigned.set(before);
  }
  const std::vector<Tile*> tiles = tiles_to_pass_out(context, first);
  std::vector<ir::Type> types = assigned.types();
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    const std::size_t side = i < passed[0] ? 0 : 1;
    types.push_back(tiles[i]->type);
    regions[side].yields.push_back(*tiles[i]->value);
    regions[1 - side].yields.push_back(zeros({context.kernel, regions[1 - side], context.site()}, tiles[i]->type));
  }
  const std::vector<ir::Value> results = context.builder().add(ir::If{}, {*condition.value}, types, std::move(regions));
  assigned.set(results);
  for (std::size_t i = 0; i < tiles.size(); ++i) tiles[i]->value = results[before.size() + i];
  return {leaves[0], leaves[1]};
}

void unless_left(Context& context, std::size_t first, const Tile& stays, std::span<const Statement> statements,
                 const std::function<void()>& rest) {
  if (stays.is_known()) {
    if (stays.bits != 0) rest();
  } else if (branch(context, Assigned(context, statements), stays, rest, [] {}).first) {
    note_no_way_past(context, first);
  }
}

void loop(Context& context, const Assigned& carried, const Tile& count,
          const std::function<void(const Tile&, const std::vector<ir::Value>&)>& trip) {
  std::vector<ir::Value> operands = carried.values();
  operands.insert(operands.begin(), context.value_of(count));
  std::vector<ir::Type> types = carried.types();
  const std::size_t variables = types.size();
  const std::size_t first = context.exits.size();
  ir::Builder outside = context.builder();
  std::vector<ir::Region> regions(1);
  std::vector<Tile*> returned;
  ir::For kind;
  bool breaks = false;
  {
    const Scoped inside(context.region, regions.data());
    const Scoped deeper(context.run_time_depth, context.run_time_depth + 1);
    const Scoped in_loop(context.may_leave.loop, true);
    const Scope::Nested nested(*context.scope);
    const Tile index = context.tile(context.builder().parameter({DType::I64, {}}));
    std::vector<ir::Value> parameters;
    for (const ir::Type& type : types) parameters.push_back(context.builder().parameter(type));
    carried.set(parameters);
    trip(index, parameters);
    regions[0].yields = carried.values();

    arrive(context, first, Exit::Kind::Continue);
    const std::size_t exits = context.exits.size();
    kind.leaves_early = exits > first;
    const Tile goes_on = none_taken(context, first);
    arrive(context, first, Exit::Kind::Break);
    breaks = context.exits.size() < exits;
    const auto carry = [&](ir::Value init, ir::Value next) {
      operands.push_back(init);
      context.builder().parameter(types.emplace_back(outside.type_of(init)));
      regions[0].yields.push_back(next);
    };
    returned = tiles_to_pass_out(context, first);
    for (const Tile* tile : returned) carry(zeros(outside, tile->type), *tile->value);
    if (kind.leaves_early) carry(outside.literal(DType::Bool, 1), context.value_of(goes_on));
  }
  const std::vector<ir::Value> results = context.builder().add(kind, std::move(operands), types, std::move(regions));
  carried.set(results);
  for (std::size_t i = 0; i < returned.size(); ++i) returned[i]->value = results[variables + i];
  if (!count.is_known() || count.bits != ir::kEndless) return;
  if (!kind.leaves_early) context.error("this loop never ends; give it a `break` or a `return`");
  if (!breaks) note_no_way_past(context, first);
}

}  // namespace kiln::check
