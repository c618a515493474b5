// Software pipelining for a sum of scaled products whose A threads unpack, such as a quantised GEMM's. Each trip leaves
// its product in flight, and the next one unpacks under it before it waits and scales:
//
//     for {                                        for (%last, %scale = 0, 0) {
//       %a = unpack                                  %a = unpack
//       %p = mma.start %a, %b                        %acc = fma (wait mma %last), %scale, %acc;  release lag=1
//       %acc = fma (wait mma %p), %s, %acc    =>     %p = mma.start %a, %b
//       release                                      yield %p, %s
//     }                                            }
//                                                  %acc = fma (wait mma %last), %scale, %acc;  release lag=1

#include "compiler/gpu/block_ir/passes/lag_scaling.h"

#include <algorithm>
#include <utility>

#include "compiler/gpu/block_ir/builder.h"

namespace kiln::gpu::block {
namespace {

/// The ops of a trip that the pass moves, or moves others around.
struct Trip {
  const Op* acquire = nullptr;
  const Op* start = nullptr;  // the product, or the taking of a turn at it
  const Op* wait = nullptr;
  const Op* sum = nullptr;
  const Op* release = nullptr;

  Value scale() const { return sum->operands[sum->operands[0] == wait->result() ? 1 : 0]; }
};

std::ptrdiff_t count_uses(const Region& body, Value value) {
  std::ptrdiff_t count = std::ranges::count(body.yields, value);
  for (const Op& op : body.ops) count += std::ranges::count(op.operands, value);
  return count;
}

// Null unless there is just one.
template <typename Kind>
const Op* only(const Region& body) {
  return std::ranges::count_if(body.ops, &Op::is<Kind>) == 1 ? &*std::ranges::find_if(body.ops, &Op::is<Kind>)
                                                             : nullptr;
}

std::optional<Trip> find_trip(const Function& function, const Op& op) {
  const Region& body = op.body();
  const Op* mma = only<Mma>(body);
  const Op* turn = only<TakeTurn>(body);
  Trip trip{.start = turn != nullptr ? turn : mma, .wait = only<WaitMma>(body), .release = only<Release>(body)};
  const auto is_straight = [](const Op& inner) { return inner.regions.empty(); };
  if (op.as<For>()->leaves_early || op.results.size() != 1 || mma == nullptr || trip.wait == nullptr ||
      trip.release == nullptr || !std::ranges::all_of(body.ops, is_straight)) {
    return std::nullopt;
  }
  // Only the ring stays as it is until the product ends.
  const auto is_b = [&](const Op& inner) { return inner.is<Part>() && inner.result() == trip.wait->operands.back(); };
  if (function[mma->result()].home != Home::InFlight || !mma->as<Mma>()->overwrites || mma->as<Mma>()->repeats_a ||
      function[ir::DotOp(*mma).a()].home != Home::Registers || std::ranges::none_of(body.ops, is_b)) {
    return std::nullopt;
  }
  const ir::LoopOp loop(op);
  const auto sum = std::ranges::find(body.ops, std::vector{loop.next(0)}, &Op::results);
  const auto* kind = sum != body.ops.end() ? sum->as<ir::Elementwise>() : nullptr;
  if (kind == nullptr || kind->op != ScalarOp::Fma || sum->operands[2] != loop.carried(0) ||
      std::ranges::count(sum->operands, trip.wait->result()) != 1) {
    return std::nullopt;
  }
  for (const Value value : {trip.wait->result(), loop.carried(0), loop.next(0)}) {
    if (count_uses(body, value) != 1) return std::nullopt;
  }
  trip.sum = &*sum;
  trip.acquire = &*std::ranges::find_if(body.ops, &Op::is<AcquireFull>);
  return trip;
}

// Adds the last trip's product to `sum`, as `result`, and gives its stage back if `trips` have run.
void finish_last_trip(Builder& b, const Trip& trip, std::span<const Value> carried, Value result, Value trips) {
  const Value product = b.function.new_value(b.function[trip.wait->result()]);
  b.add(trip.wait->kind, {carried[1]}, {product});
  b.add(trip.sum->kind, {product, carried[2], carried[0]}, {result});
  const Value has_run = b.apply(ScalarOp::Lt, b.literal(DType::I64, 0), trips);
  b.add(Release{.lag = 1, .fences = trip.release->as<Release>()->fences}, trip.release->operands).guard = has_run;
}

void add_lagging_loop(Builder& around, const Op& old, const Trip& trip) {
  Function& function = around.function;
  const ir::LoopOp loop(old);
  const Value in_flight = trip.wait->source();
  const auto like = [&](Value value) {
    ValueInfo info = function[value];
    info.argument.reset();
    return function.new_value(std::move(info));
  };
  const Value zero = around.literal(DType::F32, 0);
  Op lagging{old.kind,
             {loop.count(), loop.init(0), zero, zero},
             {like(old.result()), like(in_flight), like(trip.scale())},
             {},
             old.position};
  Region& body = lagging.regions.emplace_back();
  body.parameters = {loop.index(), loop.carried(0), like(in_flight), like(trip.scale())};
  body.yields = {loop.next(0), in_flight, trip.scale()};
  Builder b(function, body, old.position);
  for (const Op& op : old.body().ops) {
    if (&op == trip.start) {
      b.scalar(AcquireFull{}, trip.acquire->operands);  // which ptxas cannot move the wait above
      finish_last_trip(b, trip, std::span(body.parameters).subspan(1), loop.next(0), loop.index());
    }
    const bool has_moved = &op == trip.wait || &op == trip.sum || &op == trip.release;
    if (!has_moved && (!op.is<AcquireFull>() || &op == trip.acquire)) body.ops.push_back(op);
  }
  const std::vector<Value> results = around.region.ops.emplace_back(std::move(lagging)).results;
  finish_last_trip(around, trip, results, old.result(), loop.count());
}

void rewrite(Function& function, Region& region) {
  for (Op& op : std::exchange(region.ops, {})) {
    for (Region& inner : op.regions) rewrite(function, inner);
    if (const std::optional<Trip> trip = op.is<For>() ? find_trip(function, op) : std::nullopt) {
      Builder b(function, region, op.position);
      add_lagging_loop(b, op, *trip);
    } else {
      region.ops.push_back(std::move(op));
    }
  }
}

}  // namespace

void lag_scaling(Function& function) { rewrite(function, function.body); }

}  // namespace kiln::gpu::block
