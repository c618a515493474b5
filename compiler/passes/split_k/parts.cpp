#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/ir/operands.h"
#include "compiler/passes/fission.h"
#include "compiler/passes/split_k/partials.h"

namespace kiln::split {

using enum ScalarOp;
using ir::Builder;
using ir::Value;

namespace {

Share share_of(Builder& builder, const ir::Op& loop, Value part, Value parts) {
  const Value trips = ir::LoopOp(loop).count();
  const Value each = builder.apply(CeilDiv, {trips, parts});
  const Value first = builder.apply(Mul, {part, each});
  const Value left = builder.apply(Max, {builder.apply(Sub, {trips, first}), builder.integer(0)});
  return {first, builder.apply(Min, {each, left})};
}

}  // namespace

Value Parts::rows(Builder& host) const { return host.apply(Mul, {count_iterations(host, parallel), count}); }

Value Parts::row(Builder& builder, Value part) const {
  return builder.apply(Add, {builder.apply(Mul, {number_iteration(builder, parallel), count}), part});
}

std::vector<Value> Parts::rows_from(Builder& builder, Value first) const {
  return {row(builder, first), row(builder, count)};
}

int Parts::rows_at_once(std::int64_t elements) const {
  constexpr std::int64_t kMostElements = 8192;
  return std::min(most, static_cast<int>(std::bit_floor(std::max<std::uint64_t>(kMostElements / elements, 1))));
}

Share Parts::share(Builder& builder, const ir::Op& loop) const { return share_of(builder, loop, own, count); }

Share Parts::share_nest(Builder& builder, ir::Op& outer) const {
  const Value trips = builder.apply(Max, {ir::LoopOp(outer).count(), builder.integer(1)});
  const Value outer_parts = builder.apply(Min, {count, trips});
  const Value inner_parts = builder.apply(Div, {count, outer_parts});
  const Value inner_part = builder.apply(Mod, {own, inner_parts});
  Builder inside(builder.kernel(), outer.body(), outer.position);
  for (ir::Op& op : std::exchange(outer.body().ops, {})) {
    if (!op.is<ir::For>() || !std::ranges::is_permutation(op.results, outer.body().yields)) {
      outer.body().ops.push_back(std::move(op));
      continue;
    }
    run_share(inside, op, share_of(inside, op, inner_part, inner_parts));
    outer.body().ops.back().results = op.results;
  }
  return share_of(builder, outer, builder.apply(Div, {own, inner_parts}), outer_parts);
}

std::vector<Value> run_share(Builder& builder, const ir::Op& loop, Share share) {
  ir::Region body;
  Builder inner(builder.kernel(), body, loop.position);
  for (const Value parameter : loop.body().parameters) inner.parameter(inner.type_of(parameter));
  std::vector<Value> arguments = body.parameters;
  arguments[0] = inner.apply(Add, {share.first, arguments[0]});
  body.yields = inner.inline_region(loop.body(), arguments);

  std::vector<ir::Type> types;
  for (const Value next : body.yields) types.push_back(builder.type_of(next));
  std::vector<Value> operands = loop.operands;
  operands[0] = share.trips;
  return builder.add(ir::For{}, operands, types, {body});
}

void define(Builder& builder, Value result, Value value) {
  builder.region().ops.push_back({ir::Reshape{}, {value}, {result}, {}, builder.position});
}

}  // namespace kiln::split
