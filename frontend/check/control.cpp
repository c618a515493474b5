#include "frontend/check/control.h"

#include <unordered_set>

#include "frontend/check/branches.h"
#include "frontend/check/exits.h"
#include "frontend/check/expressions.h"
#include "frontend/check/numbers.h"
#include "frontend/check/spans.h"
#include "frontend/check/statements.h"
#include "frontend/limits.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

using syntax::Expression;
using syntax::Statement;

void expect_iteration(Context& context, std::string_view loop) {
  if (context.place == Place::Iteration) return;
  context.error("a `{}` stands inside a `parallel`, and not in the `op` of a scan; here, use `unroll for`", loop);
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

void execute_if(Context& context, const Statement& statement) {
  const Tile condition = context.as_condition(evaluate(context, statement.values[0]), "the condition of `if`");
  if (condition.is_known()) return execute(context, condition.bits != 0 ? statement.body : statement.otherwise);
  const std::size_t first = context.exits.size();
  context.position = statement.position;
  const auto leave = branch(
      context, Assigned(context, statement), condition, [&] { execute(context, statement.body); },
      [&] { execute(context, statement.otherwise); });
  if (leave.first && leave.second) note_no_way_past(context, first);
}

void execute_unrolled(Context& context, const Statement& statement) {
  const Range range = as_range(context, evaluate(context, statement.values[0]));
  const Tile count = count_of(context, range);
  if (!count.is_known()) context.error("`unroll for` needs bounds that are known at compile time");
  if (count.bits > limits::kUnrolledTrips) {
    context.error("`unroll for` makes at most {} copies, and this would make {}", limits::kUnrolledTrips, count.bits);
  }
  const int abandoned = context.abandoned;
  const Assigned carried(context, statement);
  const Scoped in_loop(context.may_leave.loop, true);
  const std::size_t first = context.exits.size();
  Tile stays = known_bool(true);
  bool is_last = false;
  for (Bits index = 0; index < count.bits && context.abandoned == abandoned && !is_last; ++index) {
    context.step(statement.position);
    const std::size_t own = context.exits.size();
    unless_left(context, first, stays, {&statement, 1}, [&] {
      const Scope::Nested nested(*context.scope);
      const StaticValue item = item_of(context, range, count, known(DType::I64, index));
      const std::vector<ir::Value> before = carried.values();
      bind_names(context, statement.targets[0], item);
      execute(context, statement.body);
      context.position = statement.position;
      arrive(context, own, Exit::Kind::Continue);
      is_last = has_left(context, own);
      carried.end_trip(item, before);
    });
    if (context.exits.size() > own) stays = apply(context, ScalarOp::And, {stays, none_taken(context, own)});
  }
  arrive(context, first, Exit::Kind::Break);
}

void execute_for(Context& context, const Statement& statement) {
  expect_iteration(context, "for");
  const Range range = as_range(context, evaluate(context, statement.values[0]));
  const Tile count = count_of(context, range);
  const Assigned carried(context, statement);
  loop(context, carried, count, [&](const Tile& index, const std::vector<ir::Value>& before) {
    const StaticValue item = item_of(context, range, count, index);
    bind_names(context, statement.targets[0], item);
    execute(context, statement.body);
    context.position = statement.position;
    carried.end_trip(item, before);
  });
}

// An endless loop whose trips begin with `if !condition { break }`.
void execute_while(Context& context, const Statement& statement) {
  expect_iteration(context, "while");
  loop(context, Assigned(context, statement), known_integer(ir::kEndless), [&](const auto&... /*trip*/) {
    const Tile condition = context.as_condition(evaluate(context, statement.values[0]), "the condition of `while`");
    const std::size_t first = context.exits.size();
    if (!condition.is_known() || condition.bits == 0)
      context.exits.push_back({Exit::Kind::Break, apply(context, ScalarOp::Not, {condition})});
    unless_left(context, first, condition, statement.body, [&] { execute(context, statement.body); });
    context.position = statement.position;
  });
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
    const Scoped enclosure(context.may_leave, Enclosure{.iteration = true});
    const std::size_t first = context.exits.size();
    execute(context, statement.body);
    arrive(context, first, Exit::Kind::Return);
    context.position = statement.position;
  }
  context.builder().add(ir::Parallel{}, std::move(counts), {}, std::move(regions));
}

}  // namespace kiln::check
