#include "frontend/check/control.h"

#include <unordered_set>

#include "frontend/check/expressions.h"
#include "frontend/check/numbers.h"
#include "frontend/check/spans.h"
#include "frontend/check/statements.h"
#include "frontend/limits.h"
#include "frontend/scoped.h"

namespace kiln::check {
namespace {

using syntax::Expression;
using syntax::Statement;

// The variables that a statement may assign, which become the results of its op.
class Assigned {
 public:
  Assigned(Context& context, const Statement& statement) : context_(context) { visit(statement); }

  std::vector<ir::Value> values() const {
    std::vector<ir::Value> values;
    for (const Tile* tile : tiles_) values.push_back(*tile->value);
    return values;
  }

  std::vector<ir::Type> types() const {
    std::vector<ir::Type> types;
    for (const Tile* tile : tiles_) types.push_back(tile->type);
    return types;
  }

  void set(const std::vector<ir::Value>& values) const {
    for (std::size_t i = 0; i < tiles_.size(); ++i) tiles_[i]->value = values[i];
  }

  /// `before` is the values with which the trip began.
  void end_trip(const StaticValue& item, const std::vector<ir::Value>& before) const {
    for (std::size_t i = 0; i < tiles_.size() && item.is<Span>(); ++i) {
      tiles_[i]->value = mark_assignment(context_, *tiles_[i]->value,
                                         {.old = before[i], .first_span = *item.as<Span>()->origin, .ends_trip = true});
    }
  }

 private:
  void visit(const Statement& statement) {
    ++context_.steps;
    if (statement.kind == Statement::Kind::Assign) visit(statement.targets[0]);
    for (const Statement& inner : statement.body) visit(inner);
    for (const Statement& inner : statement.otherwise) visit(inner);
  }

  void visit(const Expression& target) {
    const Expression& root = root_of(target);
    if (root.kind == Expression::Kind::Tuple) {
      for (const Expression& item : root.operands) visit(item);
    }
    Binding* binding = context_.scope->find(root.text);
    if (binding == nullptr || binding->variable_of != context_.place || !seen_.insert(binding).second) return;
    for (Tile* tile : tiles_in(binding->static_value)) tiles_.push_back(tile);
  }

  Context& context_;
  std::unordered_set<const Binding*> seen_;
  std::vector<Tile*> tiles_;
};

// Runs a block of `statement` of which only the launch knows whether, or how often, it runs.
void execute_at_run_time(Context& context, const Statement& statement, const syntax::Block& block) {
  const bool returned = execute(context, block).has_value();
  context.position = statement.position;
  if (returned) context.error("a `return` cannot depend on run-time values; assign a `var`, or use `where`");
}

// Where there are only scalars and no effects, both branches are worked out and a select chooses.
void flatten_if(Context& context, const Statement& statement, const Tile& condition) {
  const Assigned assigned(context, statement);
  const std::vector<ir::Value> before = assigned.values();
  execute_at_run_time(context, statement, statement.body);
  std::vector<ir::Value> merged = assigned.values();
  assigned.set(before);
  execute_at_run_time(context, statement, statement.otherwise);
  const std::vector<ir::Value> otherwise = assigned.values();
  for (std::size_t i = 0; i < merged.size(); ++i) {
    merged[i] = context.builder().apply(ScalarOp::Select, {*condition.value, merged[i], otherwise[i]});
  }
  assigned.set(merged);
}

void emit_if(Context& context, const Statement& statement, const Tile& condition) {
  const Assigned assigned(context, statement);
  const std::vector<ir::Value> before = assigned.values();
  std::vector<ir::Region> regions;
  for (const syntax::Block* block : {&statement.body, &statement.otherwise}) {
    const Scoped inside(context.region, &regions.emplace_back());
    execute_at_run_time(context, statement, *block);
    regions.back().yields = assigned.values();
    assigned.set(before);
  }
  assigned.set(context.builder().add(ir::If{}, {*condition.value}, assigned.types(), std::move(regions)));
}

std::vector<Range> parallel_ranges(Context& context, const Statement& statement) {
  const Scope::Nested nested(*context.scope);
  std::unordered_set<std::string_view> names;
  for (const Expression& name : statement.targets) {
    context.position = name.position;
    if (name.text != "_" && !names.insert(name.text).second)
      context.error("{} names two indices", syntax::quoted(name.text));
  }
  std::vector<Range> ranges;
  for (std::size_t i = 0; i < statement.values.size(); ++i) {
    ranges.push_back(as_range(context, evaluate(context, statement.values[i])));
    ranges.back().reversed = false;
    context.scope->bind(statement.targets[i].text,
                        Unusable{"is an index of the same `parallel`, whose bounds are worked out before the launch; "
                                 "use a `for` inside it"});
  }
  return ranges;
}

}  // namespace

std::optional<StaticValue> execute_if(Context& context, const Statement& statement) {
  const Tile condition = context.as_condition(evaluate(context, statement.values[0]), "the condition of `if`");
  if (condition.is_known()) return execute(context, condition.bits != 0 ? statement.body : statement.otherwise);
  const Scoped deeper(context.run_time_depth, context.run_time_depth + 1);
  (context.place == Place::Iteration ? emit_if : flatten_if)(context, statement, condition);
  return std::nullopt;
}

std::optional<StaticValue> execute_unrolled(Context& context, const Statement& statement) {
  const Range range = as_range(context, evaluate(context, statement.values[0]));
  const Tile count = count_of(context, range);
  if (!count.is_known()) context.error("`unroll for` needs bounds that are known at compile time");
  if (count.bits > limits::kUnrolledTrips) {
    context.error("`unroll for` makes at most {} copies, and this would make {}", limits::kUnrolledTrips, count.bits);
  }
  const int abandoned = context.abandoned;
  const Assigned carried(context, statement);
  for (Bits index = 0; index < count.bits && context.abandoned == abandoned; ++index) {
    context.step(statement.position);
    const Scope::Nested nested(*context.scope);
    const StaticValue item = item_of(context, range, count, known(DType::I64, index));
    const std::vector<ir::Value> before = carried.values();
    bind_names(context, statement.targets[0], item);
    if (std::optional<StaticValue> returned = execute(context, statement.body)) return returned;
    context.position = statement.position;
    carried.end_trip(item, before);
  }
  return std::nullopt;
}

void execute_for(Context& context, const Statement& statement) {
  if (context.place != Place::Iteration) {
    context.error("a `for` stands inside a `parallel`, and not in the `op` of a scan; here, use `unroll for`");
  }
  const Range range = as_range(context, evaluate(context, statement.values[0]));
  const Tile count = count_of(context, range);
  const Assigned carried(context, statement);
  std::vector<ir::Value> operands = carried.values();
  operands.insert(operands.begin(), context.value_of(count));
  std::vector<ir::Region> regions(1);
  {
    const Scoped inside(context.region, regions.data());
    const Scoped deeper(context.run_time_depth, context.run_time_depth + 1);
    const Scope::Nested nested(*context.scope);
    const Tile index = context.tile(context.builder().parameter({DType::I64, {}}));
    std::vector<ir::Value> parameters;
    for (const ir::Type& type : carried.types()) parameters.push_back(context.builder().parameter(type));
    carried.set(parameters);
    const StaticValue item = item_of(context, range, count, index);
    bind_names(context, statement.targets[0], item);
    execute_at_run_time(context, statement, statement.body);
    carried.end_trip(item, parameters);
    regions[0].yields = carried.values();
  }
  carried.set(context.builder().add(ir::For{}, std::move(operands), carried.types(), std::move(regions)));
}

void execute_parallel(Context& context, const Statement& statement) {
  if (context.place != Place::Host)
    context.error("a `parallel` cannot be inside another; give the outer one more indices");
  if (context.run_time_depth > 0)
    context.error("a `parallel` cannot be inside a run-time `if`; put the `if` inside it");
  if (std::ssize(statement.targets) > limits::kParallelIndices) {
    context.error("a `parallel` has at most {} indices", limits::kParallelIndices);
  }
  if (context.skips_parallel) return;
  const std::vector<Range> ranges = parallel_ranges(context, statement);
  std::vector<ir::Value> counts;
  for (const Range& range : ranges) counts.push_back(context.value_of(count_of(context, range)));
  std::vector<ir::Region> regions(1);
  {
    const Scoped inside(context.region, regions.data());
    const Scoped place(context.place, Place::Iteration);
    const Scope::Nested nested(*context.scope);
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      const Tile index = context.tile(context.builder().parameter({DType::I64, {}}));
      bind_names(context, statement.targets[i],
                 item_of(context, ranges[i], context.tile(counts[i]), index, static_cast<int>(i)));
    }
    execute_at_run_time(context, statement, statement.body);
  }
  context.builder().add(ir::Parallel{}, std::move(counts), {}, std::move(regions));
}

}  // namespace kiln::check
