// Loop rotation, for a loop in which one product feeds another through arithmetic, as in attention. The first product
// of the next trip starts before the second of this one. The second then runs under the next trip's arithmetic:
//
//     for %n {                          %s = mma %q, K[0]
//       %s = mma %q, K[%n]              for %n below the last {
//       %p = softmax %s                   %p = softmax %s
//       %o = mma %p, V[%n], %o    =>      wait for %o
//     }                                   %s = mma.start %q, K[%n + 1];  %o = mma.start %p, V[%n], %o
//                                         wait for %s
//                                       }
//                                       %p = softmax %s;  wait for %o;  %o = mma %p, V[last], %o
//
// The last trip is peeled, since a product in flight cannot come out of a branch. The plan has given the first
// product's operands a ring of their own, which is how such a loop is known here.

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {
namespace {

using Values = std::unordered_set<Value>;

bool uses_any(const Op& op, const Values& values) {
  const auto is_one = [&](Value value) { return values.contains(value); };
  return ir::holds(op, [&](const Op& part) {
    return std::ranges::any_of(part.operands, is_one) || std::ranges::any_of(part.regions, [&](const Region& region) {
             return std::ranges::any_of(region.yields, is_one);
           });
  });
}

// The ops of a trip, by when they run. Scalars that `early` needs are in `arithmetic` too.
struct Trip {
  std::vector<Op> early;  // what brings the first product its operands
  Op first;
  std::vector<Op> arithmetic;  // with what brings the second its operands, as late as may be
  std::vector<Op> rescaling;   // of the second's accumulator
  Op second;
  Op early_release;
  Op late_release;
  std::size_t accumulator = 0;  // among the carried values
};

// The stage, its tiles and the views of those.
Values tiles_of(const Region& body, const Op& acquire) {
  Values tiles = {acquire.result()};
  for (const Op& op : body.ops) {
    if (op.is<Part, View>() && tiles.contains(op.source())) tiles.insert(op.result());
  }
  return tiles;
}

bool brings(const Op& op, const Values& tiles) {
  return op.is<AcquireFull, Part, View>() ? tiles.contains(op.result()) : op.is<Clip>() && tiles.contains(op.source());
}

std::vector<Op> slice_for(const Region& body, const Op& product, const Values& tiles) {
  Values needed(product.operands.begin(), product.operands.end());
  std::vector<Op> slice;
  for (const Op& op : std::views::reverse(body.ops)) {
    if (!brings(op, tiles) && (op.results.empty() || !needed.contains(op.result()))) continue;
    needed.insert(op.operands.begin(), op.operands.end());
    slice.push_back(op);
  }
  std::ranges::reverse(slice);
  return slice;
}

std::vector<const Op*> all_of_kind(const Region& body, bool (Op::*is_kind)() const) {
  std::vector<const Op*> found;
  for (const Op& op : body.ops) {
    if ((op.*is_kind)()) found.push_back(&op);
  }
  return found;
}

// Nothing if layouts have come out so that a product needs a buffer of its own, or the accumulator is used for more.
std::optional<Trip> take_apart(const Function& function, const Op& loop) {
  const Region& body = loop.body();
  const std::vector<const Op*> acquires = all_of_kind(body, &Op::is<AcquireFull>);
  if (acquires.size() != 2) return std::nullopt;
  const std::vector<const Op*> products = all_of_kind(body, &Op::is<Mma>);
  const std::vector<const Op*> releases = all_of_kind(body, &Op::is<Release>);
  const Values early = tiles_of(body, *acquires[0]);
  const Values late = tiles_of(body, *acquires[1]);
  Trip trip{.early = slice_for(body, *products[0], early),
            .first = *products[0],
            .second = *products[1],
            .early_release = *releases[0],
            .late_release = *releases[1]};
  const ir::DotOp second(trip.second);
  trip.accumulator = std::ranges::find(body.yields, trip.second.result()) - body.yields.begin();
  const auto fills_buffer = [&](const Op& op) {
    return op.is<Convert>() && function[op.result()].home == Home::Shared;
  };
  if (trip.accumulator == body.yields.size() || !late.contains(second.b()) ||
      function[second.a()].home == Home::Shared ||
      function[loop.results[trip.accumulator]].layout != trip.second.as<Mma>()->plan->accumulator ||
      std::ranges::any_of(trip.early, fills_buffer)) {
    return std::nullopt;
  }

  Values rescaled = {ir::LoopOp(loop).carried(trip.accumulator)};
  std::vector<Op> waiting;  // for the first op that needs the late stage
  const auto acquire_late = [&] { std::ranges::move(std::exchange(waiting, {}), std::back_inserter(trip.arithmetic)); };
  for (const Op& op : body.ops) {
    if (op.is<Mma, Release, Advance>() || brings(op, early)) continue;
    if (uses_any(op, {trip.second.result()})) return std::nullopt;
    if (brings(op, late)) {
      waiting.push_back(op);
    } else if (uses_any(op, rescaled)) {
      if (!op.is<ir::Elementwise>()) return std::nullopt;
      rescaled.insert(trip.rescaling.emplace_back(op).result());
    } else {
      if (uses_any(op, late)) acquire_late();
      trip.arithmetic.push_back(op);
    }
  }
  acquire_late();
  if (rescaled.contains(second.a()) ||
      std::ranges::any_of(body.yields, [&](Value next) { return rescaled.contains(next); }))
    return std::nullopt;
  return trip;
}

class Rotator {
 public:
  Rotator(Function& function, const Op& loop, Trip trip) : function_(function), loop_(loop), trip_(std::move(trip)) {}

  // For a loop that has trips. Gives its results.
  std::vector<Value> run(Builder& b) {
    Renaming before = {{loop_.index(), b.literal(DType::I64, 0)}};
    b.clone_whole(trip_.early, before);
    const Value scores = b.clone(trip_.first, before).result();
    release(b, trip_.early_release);

    const Value last = b.apply(ScalarOp::Sub, loop_.count(), 1);
    Op steady{For{.may_unroll = false}, {last}, {}, {Region{}}, b.position};
    Region& body = steady.body();
    body.parameters = {like(loop_.index())};
    for (std::size_t i = 0; i <= loop_.op.results.size(); ++i) {
      const bool is_own = i < loop_.op.results.size();
      steady.operands.push_back(is_own ? loop_.init(i) : scores);
      for (std::vector<Value>* values : {&body.parameters, &steady.results})
        values->push_back(i == trip_.accumulator ? in_flight_like(loop_.carried(i))
                                                 : like(is_own ? loop_.carried(i) : scores));
    }
    Builder inside(function_, body, b.position);
    body.yields = run_steady_trip(inside, body.parameters[0], std::span(body.parameters).subspan(1));
    const std::vector<Value> carried = steady.results;
    b.region.ops.push_back(std::move(steady));
    return run_last_trip(b, b.scalar(Assume{{0, INT64_MAX}}, {last}, DType::I64), carried);
  }

 private:
  Value like(Value value) { return function_.new_value(function_[value]); }

  Value in_flight_like(Value value) {
    const Value result = like(value);
    function_[result].home = Home::InFlight;
    return result;
  }

  const MatrixUnit* unit() const { return &trip_.first.as<Mma>()->plan->unit(); }

  static void release(Builder& b, const Op& release) {
    b.region.ops.push_back(release);
    b.add(Advance{}, release.operands);
  }

  static Op& release_previous(Builder& b, const Op& release) {
    return b.add(Release{.lag = 1, .fences = release.as<Release>()->fences}, release.operands);
  }

  // The scores are carried last.
  Renaming run_arithmetic(Builder& b, Value index, std::span<const Value> carried) {
    Renaming renaming = {{loop_.index(), index}, {trip_.first.result(), carried.back()}};
    for (std::size_t i = 0; i + 1 < carried.size(); ++i) renaming[loop_.carried(i)] = carried[i];
    b.clone_whole(trip_.arithmetic, renaming);
    return renaming;
  }

  void finish_previous_trip(Builder& b, Value index, Renaming& renaming) {
    const Value own = loop_.carried(trip_.accumulator);
    const Value in_flight = std::exchange(renaming[own], like(own));
    b.add(WaitMma{unit(), 0}, {in_flight}, {renaming[own]});
    const Value has_one = b.apply(ScalarOp::Lt, b.literal(DType::I64, 0), index);
    release_previous(b, trip_.late_release).guard = has_one;
  }

  Value start(Builder& b, const Op& product, Renaming& renaming) {
    const Value result = b.clone(product, renaming).result();
    function_[result].home = Home::InFlight;
    return result;
  }

  std::vector<Value> yields(const Renaming& renaming) const {
    std::vector<Value> values;
    for (const Value next : loop_.op.body().yields) values.push_back(renamed(renaming, next));
    return values;
  }

  std::vector<Value> run_steady_trip(Builder& b, Value index, std::span<const Value> carried) {
    Renaming own = run_arithmetic(b, index, carried);
    Renaming next = {{loop_.index(), b.apply(ScalarOp::Add, index, 1)}};
    b.clone_whole(trip_.early, next);
    finish_previous_trip(b, index, own);
    b.add(ReadyOperand{trip_.second.as<Mma>()->plan}, {renamed(own, ir::DotOp(trip_.second).a())});
    const Value started = start(b, trip_.first, next);
    b.clone_whole(trip_.rescaling, own);
    start(b, trip_.second, own);
    b.add(Advance{}, trip_.late_release.operands);
    b.add(Advance{}, trip_.early_release.operands);
    std::vector<Value> values = yields(own);
    b.add(WaitMma{unit(), 1}, {started}, {values.emplace_back(like(trip_.first.result()))});
    release_previous(b, trip_.early_release);
    return values;
  }

  std::vector<Value> run_last_trip(Builder& b, Value index, std::span<const Value> carried) {
    Renaming own = run_arithmetic(b, index, carried);
    finish_previous_trip(b, index, own);
    b.clone_whole(trip_.rescaling, own);
    b.clone(trip_.second, own);
    release(b, trip_.late_release);
    return yields(own);
  }

  Function& function_;
  ir::LoopOp<const Op> loop_;
  Trip trip_;
};

void rotate(Function& function, Region& region) {
  for (Op& op : std::exchange(region.ops, {})) {
    for (Region& inner : op.regions) rotate(function, inner);
    std::optional<Trip> trip = op.is<For>() ? take_apart(function, op) : std::nullopt;
    if (!trip) {
      region.ops.push_back(std::move(op));
      continue;
    }
    Builder b(function, region, op.position);
    Builder inside = b.when(b.apply(ScalarOp::Lt, b.literal(DType::I64, 0), ir::LoopOp(op).count()));
    inside.region.yields = Rotator(function, op, std::move(*trip)).run(inside);
    Op& branch = region.ops.back();
    branch.results = op.results;
    ir::IfOp(branch).otherwise().yields.assign(op.operands.begin() + 1, op.operands.end());
  }
}

}  // namespace

void rotate_loops(Function& function) {
  if (std::ranges::count_if(function.body.ops, &Op::is<Ring>) > 1) rotate(function, function.body);
}

}  // namespace kiln::gpu::block
