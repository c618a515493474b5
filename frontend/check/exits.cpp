#include "frontend/check/exits.h"

#include <algorithm>
#include <ranges>

#include "frontend/check/expressions.h"
#include "frontend/check/numbers.h"
#include "frontend/check/records.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

using syntax::Statement;

bool is_certain(const Exit& exit) { return exit.is_taken.is_known() && exit.is_taken.bits != 0; }

bool is_nothing(const StaticValue& value) { return value.is<Tuple>() && value.as<Tuple>()->empty(); }

void expect_tiles(Context& context, const Exit& exit) {
  if (same_form(exit.value, exit.value)) return;
  const Scoped at(context.position, exit.position);
  context.error("where run-time values choose among `return`s, each gives tiles or tuples of them, and not {}",
                describe(exit.value));
}

}  // namespace

void leave(Context& context, const Statement& statement) {
  Exit exit{.is_taken = known_bool(true), .position = statement.position};
  if (statement.kind != Statement::Kind::Return) {
    const bool breaks = statement.kind == Statement::Kind::Break;
    if (!context.may_leave.loop) context.error("`{}` belongs in a `for` or a `while`", breaks ? "break" : "continue");
    exit.kind = breaks ? Exit::Kind::Break : Exit::Kind::Continue;
  } else if (!context.may_leave.call && !(context.may_leave.iteration && statement.values.empty())) {
    context.error(
        "`return` gives a value in a `fn`, or with none ends an iteration of a `parallel`; a kernel stores "
        "its results");
  } else if (!statement.values.empty()) {
    exit.value = evaluate(context, statement.values[0]);
  }
  context.exits.push_back(std::move(exit));
}

Tile none_taken(Context& context, std::size_t first) {
  if (has_left(context, first)) return known_bool(false);
  std::optional<Tile> none;
  for (const Exit& exit : std::span(context.exits).subspan(first)) {
    const Tile not_this = apply(context, ScalarOp::Not, {exit.is_taken});
    none = none ? apply(context, ScalarOp::And, {*none, not_this}) : not_this;
  }
  return none.value_or(known_bool(true));
}

bool has_left(const Context& context, std::size_t first) {
  return std::ranges::any_of(std::span(context.exits).subspan(first), is_certain);
}

// Of several `return`s the first that is taken counts, so the last need not ask.
void note_no_way_past(Context& context, std::size_t first) {
  const auto returns = [](const Exit& exit) { return exit.kind == Exit::Kind::Return; };
  if (context.exits.size() > first && std::ranges::all_of(std::span(context.exits).subspan(first), returns))
    context.exits.back().is_taken = known_bool(true);
}

void arrive(Context& context, std::size_t first, Exit::Kind kind) {
  const auto gone = std::ranges::remove(context.exits | std::views::drop(first), kind, &Exit::kind);
  context.exits.erase(gone.begin(), gone.end());
}

std::vector<Tile*> tiles_to_pass_out(Context& context, std::size_t first) {
  std::vector<Tile*> tiles;
  for (Exit& exit : std::span(context.exits).subspan(first)) {
    expect_tiles(context, exit);
    exit.is_taken = context.tile(context.value_of(exit.is_taken));
    tiles.push_back(&exit.is_taken);
    std::ranges::copy_if(tiles_in(exit.value), std::back_inserter(tiles), [](Tile* tile) { return !tile->is_known(); });
  }
  return tiles;
}

StaticValue take_result(Context& context, std::size_t first) {
  const std::span<const Exit> exits = std::span(context.exits).subspan(first);
  if (std::ranges::all_of(exits, is_nothing, &Exit::value)) return Tuple{};
  const Scoped at(context.position, exits.back().position);
  if (!is_certain(exits.back())) context.error("this `return` may be passed by, and none follows to give a value");
  StaticValue result = exits.back().value;
  for (const Exit& exit : exits.first(exits.size() - 1) | std::views::reverse) {
    context.position = exit.position;
    if (!same_form(exit.value, result))
      context.error("this `return` gives {}, and a later one {}", describe(exit.value), describe(result));
    result = choose(context, exit.is_taken, exit.value, result);
  }
  return result;
}

}  // namespace kiln::check
