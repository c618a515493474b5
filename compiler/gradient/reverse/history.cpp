#include "compiler/gradient/reverse/history.h"

#include <fmt/core.h>

#include "compiler/gradient/analysis/trip_counts.h"
#include "compiler/gradient/reverse/adjoint.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

// A history of every trip may be this many times what the loop loads and stores.
constexpr int kHistoryRatio = 2;
constexpr int kBitsOfSegment = 6;
// For a loop whose count is not known before the launch: 64 rows serve 2^24 trips.
constexpr int kDeepLevels = 8;
constexpr int kBitsOfDeepSegment = 3;

}  // namespace

History::History(Adjoint& a, const Op& loop) : a_(a), loop_(loop), trips_(a[ir::LoopOp(loop).count()]) {
  Emitter& e = a.e;
  add_tables();
  Values carried = a.all(ir::LoopOp(loop).inits());
  if (!ir::leaves_early(loop)) {
    carried = advance(e.integer(0), trips_, carried);
  } else {
    carried.insert(carried.begin(), e.integer(0));
    const auto counted_trip = [&](Value trip, Values arguments) {
      keep(row_of(trip), {arguments.begin() + 1, arguments.end()});
      arguments[0] = trip;
      Values next = a.copy_for(Adjoint::Purpose::Replay, loop.body(), arguments);
      next.insert(next.begin(), e.apply(Add, trip, 1));
      return next;
    };
    carried = e.loop(trips_, carried, counted_trip, *loop.as<ir::For>());
    trips_ = carried[0];
    carried.erase(carried.begin());
  }
  a.bind(loop.results, carried);
  if (levels_ < kDeepLevels) return;
  const std::int64_t most = std::int64_t{1} << (kDeepLevels * kBitsOfDeepSegment);
  const std::string message = fmt::format("the gradient of this loop takes at most {} trips", most);
  e.emit(ir::Assert{message, /*is_required=*/true}, {e.apply(Le, trips_, most)}, {});
}

// By a trip, at places of its own.
std::int64_t History::bytes_moved() const {
  const IndexSet own = a_.places.indices_in(ir::LoopOp(loop_).index());
  std::int64_t bytes = 0;
  ir::walk(loop_.body(), [&](const Op& op) {
    if (op.access() == nullptr) return;
    const ir::Type& tile = a_.old.type_of(ir::AccessOp(op).tile());
    const auto moves = [&](Value operand) { return (a_.places.indices_in(operand) & own) != 0; };
    if (std::ranges::any_of(ir::AccessOp(op).place(), moves)) bytes += tile.elements() * size_of(tile.dtype);
  });
  return bytes;
}

void History::add_tables() {
  Emitter& e = a_.e;
  Value rows = e.integer(0);
  if (const auto needed = a_.needs.find(&loop_); needed != a_.needs.end()) {
    std::int64_t bytes = 0;
    for (const Value value : needed->second)
      bytes += a_.old.type_of(value).elements() * size_of(a_.old.type_of(value).dtype);
    // A bound on a count that comes from the data is the length of all sequences together.
    const std::optional<Value> most = most_trips(a_, a_.places, loop_);
    const std::int64_t allowed =
        most && !a_.places.is_data(ir::LoopOp(loop_).count()) ? kHistoryRatio * bytes_moved() : 0;
    levels_ = bytes <= allowed ? 1 : bytes <= allowed << kBitsOfSegment ? 2 : kDeepLevels;
    digit_bits_ = levels_ == kDeepLevels ? kBitsOfDeepSegment : kBitsOfSegment;
    rows = e.integer(kDeepLevels * radix());
    if (levels_ == 2) rows = e.apply(Add, e.apply(CeilDiv, *most, radix()), radix());
    if (most) rows = levels_ == 1 ? *most : e.apply(Select, {e.apply(Le, *most, radix()), *most, rows});
  }
  for (std::size_t i = 0; i < loop_.results.size(); ++i) {
    tables_.push_back(a_.add_private_table("history", {rows}, a_.old.type_of(loop_.results[i])));
    if (levels_ == 0) a_.unfilled_tables[tables_.back()] = ir::LoopOp(loop_).carried(i);
  }
}

Value History::at_level_of(Value trip, const std::function<Value(int)>& of_level) const {
  Emitter& e = a_.e;
  Value chosen = of_level(0);
  for (int level = 1; level < levels_; ++level) {
    const Value lower_digits = e.apply(And, trip, (std::int64_t{1} << (level * digit_bits_)) - 1);
    chosen =
        e.apply(Select, {e.apply(And, {e.apply(Eq, lower_digits, 0), e.apply(Ne, trip, 0)}), of_level(level), chosen});
  }
  return chosen;
}

Value History::row_of(Value trip) const {
  Emitter& e = a_.e;
  return at_level_of(trip, [&](int level) {
    const Value digits = e.apply(Shr, trip, std::int64_t{level} * digit_bits_);
    return e.apply(Add, level + 1 < levels_ ? e.apply(And, digits, radix() - 1) : digits, level * radix());
  });
}

void History::keep(Value row, const Values& carried) const {
  for (std::size_t i = 0; i < carried.size() && levels_ > 0; ++i)
    a_.e.store(tables_[i], a_.e.place_in_table({a_.iteration, row}, a_.e.shape_of(carried[i])), carried[i]);
}

Values History::carried_into(Value trip) const {
  Values carried;
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    const Shape& shape = a_.old.type_of(loop_.results[i]).shape;
    carried.push_back(a_.e.load(tables_[i], a_.e.place_in_table({a_.iteration, row_of(trip)}, shape)));
  }
  return carried;
}

Values History::advance(Value first, Value end, const Values& carried) const {
  Emitter& e = a_.e;
  return e.loop(e.apply(Sub, {end, first}), carried, [&](Value index, Values arguments) {
    const Value trip = e.apply(Add, {first, index});
    Value row = row_of(trip);
    if (levels_ > 1) {
      // What would only be overwritten goes outside the table, and so nowhere.
      const Value lasts = e.apply(
          Or, {e.apply(Eq, e.apply(And, trip, radix() - 1), 0), e.apply(Le, {end, e.apply(Add, trip, radix())})});
      row = e.apply(Select, {lasts, row, e.integer(-1)});
    }
    keep(row, arguments);
    arguments.insert(arguments.begin(), trip);
    return a_.copy_for(Adjoint::Purpose::Replay, loop_.body(), arguments);
  });
}

Values History::walk_back(const Values& inits, bool in_any_order, const Emitter::Trip& body) const {
  Emitter& e = a_.e;
  if (in_any_order && levels_ <= 1) return e.loop(trips_, inits, body);
  const auto down = [&](Value first, Value end, const Values& carried, const Emitter::Trip& trip) {
    return e.loop(e.apply(Sub, {end, first}), carried, [&](Value index, const Values& values) {
      return trip(e.apply(Sub, {e.apply(Sub, end, 1), index}), values);
    });
  };
  if (levels_ <= 1) return down(e.integer(0), trips_, inits, body);
  return down(e.integer(0), e.apply(CeilDiv, trips_, radix()), inits, [&](Value segment, const Values& carried) {
    const Value first = e.apply(Mul, segment, radix());
    const Value end = e.apply(Min, {e.apply(Add, first, radix()), trips_});
    const Value lost = at_level_of(end, [&](int level) { return e.integer(std::int64_t{1} << (level * digit_bits_)); });
    // The forward loop left the rows of the last segment.
    const Value from = e.apply(Select, {e.apply(Eq, {end, trips_}), end, e.apply(Sub, {end, lost})});
    advance(from, end, carried_into(from));
    return down(first, end, carried, body);
  });
}

}  // namespace kiln::gradient
