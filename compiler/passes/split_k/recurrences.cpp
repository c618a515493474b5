// Reduce-then-scan, for a loop that carries h = a h + x. Any run of its trips comes to one such step, whose a is the
// product of theirs, and whose x is what they make of h = 0.
//
//     parallel r {                   parallel part, r { for t of part { A *= a;  X = a X + x }  T[r, part] = (A, X) }
//       for t {                =>    parallel part, r { for q < part { h = T[r, q].A h + T[r, q].X }
//         h = a h + x;  y[t] = h                        for t of part { h = a h + x;  y[t] = h } }
//     } }
//
// A product of factors above 1 may overflow although h does not. If any part meets one, the last runs the whole loop.

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "compiler/analysis/combiner.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/split_k/partials.h"
#include "compiler/passes/tile_table.h"

namespace kiln::split {
namespace {

using enum ScalarOp;
using ir::Builder;
using ir::Op;
using ir::Value;

Value number(Builder& builder, DType type, double value) { return builder.literal(type, from_double(type, value)); }

// Differentiates a trip's steps by the state. Each slope keeps the small shape from which it is broadcast, since it is
// often one number or one row.
class Slopes {
 public:
  Slopes(Builder& builder, const ir::BasicUseDef<Op>& defs, Value state)
      : builder_(builder), defs_(defs), slopes_{{state, number(builder, builder.type_of(state).dtype, 1)}} {}

  void add(const Op& step) { slopes_[step.result()] = *slope_of(step); }
  Value at(Value value) const { return slopes_.at(value); }

 private:
  using Slope = std::optional<Value>;  // nothing for 0

  Slope slope_of(const Op& step) {
    if (step.applies(Neg)) return negated(known(step.source()));
    if (step.applies(Add)) return sum(known(step.lhs()), known(step.rhs()));
    if (step.applies(Sub)) return sum(known(step.lhs()), negated(known(step.rhs())));
    if (step.applies(Mul)) return product(step.lhs(), step.rhs());
    if (!step.applies(Select)) return sum(product(step.lhs(), step.rhs()), known(ir::DotOp(step).accumulator()));
    const ir::SelectOp select(step);
    return apply(Select, {unbroadcast(select.condition()), at(select.if_true()), at(select.if_false())});
  }

  Slope known(Value value) const { return slopes_.contains(value) ? Slope(at(value)) : std::nullopt; }
  Slope negated(Slope a) { return a ? apply(Neg, {*a}) : a; }
  Slope sum(Slope a, Slope b) { return a && b ? apply(Add, {*a, *b}) : a ? a : b; }

  Slope product(Value a, Value b) {
    if (!known(a)) std::swap(a, b);
    return known(a) ? Slope(apply(Mul, {at(a), unbroadcast(b)})) : std::nullopt;
  }

  Value unbroadcast(Value value) const {
    const Op* op = defs_.definition(value);
    return op != nullptr && op->is<ir::Broadcast>() ? op->source() : value;
  }

  Value apply(ScalarOp op, std::vector<Value> operands) {
    ir::Shape shape;
    for (const Value operand : operands) {
      const ir::Shape own = builder_.type_of(operand).shape;
      shape.resize(std::max(shape.size(), own.size()), 1);
      for (std::size_t axis = 0; axis < own.size(); ++axis) shape[axis] = std::max(shape[axis], own[axis]);
    }
    for (Value& operand : operands) operand = builder_.broadcast(operand, shape);
    return builder_.apply(op, std::move(operands));
  }

  Builder& builder_;
  const ir::BasicUseDef<Op>& defs_;
  std::unordered_map<Value, Value> slopes_;
};

ir::Region affine_combiner(ir::Kernel& kernel, DType type, ir::Position position) {
  ir::Region region;
  Builder builder(kernel, region, position);
  for (int i = 0; i < 4; ++i) builder.parameter({type, {}});
  const auto [a1, x1, a2, x2] =
      std::array{region.parameters[0], region.parameters[1], region.parameters[2], region.parameters[3]};
  region.yields = {builder.apply(Mul, {a1, a2}), builder.apply(Add, {builder.apply(Mul, {a2, x1}), x2})};
  return region;
}

void remove_effects(ir::Region& region) {
  std::erase_if(region.ops, [](const Op& op) { return op.is<ir::Store>() || op.is<ir::Assert>(); });
  for (Op& op : region.ops) {
    for (ir::Region& inner : op.regions) remove_effects(inner);
  }
}

class RecurrencePartials : public SeededPartials {
 public:
  RecurrencePartials(Builder& host, const Parts& parts, const Op& loop, const std::vector<Recurrence>& recurrences)
      : parts_(parts),
        loop_(loop),
        totals_loop_(loop),
        growths_(add_table(host, "parts", parts.rows(host), {DType::I32, {}})) {
    const ir::Kernel& kernel = host.kernel();
    const ir::BasicUseDef<Op> defs(parts.parallel.body(), kernel.types.size());
    remove_effects(totals_loop_.body());
    Builder inside(host.kernel(), totals_loop_.body(), loop.position);
    for (const Recurrence& recurrence : recurrences) {
      Slopes slopes(inside, defs, ir::LoopOp(loop).carried(recurrence.carried));
      for (const Op* step : recurrence.steps) slopes.add(*step);
      const Value factor = slopes.at(ir::LoopOp(loop).next(recurrence.carried));
      const ir::Type type = host.type_of(factor);
      const ir::Type state = host.type_of(loop.results[recurrence.carried]);
      states_.push_back({recurrence.carried, totals_loop_.body().yields.size(),
                         add_table(host, "parts", parts.rows(host), type),
                         add_table(host, "parts", parts.rows(host), state)});
      const Value product = inside.apply(Mul, {inside.parameter(type), factor});
      const Value grows = is_float(type.dtype)
                              ? inside.apply(Lt, {number(inside, type.dtype, 1), inside.apply(Abs, {factor})})
                              : inside.literal(DType::Bool, 0);
      const Value has_grown = inside.apply(Or, {inside.parameter({DType::Bool, type.shape}), grows});
      totals_loop_.body().yields.insert(totals_loop_.body().yields.end(), {product, has_grown});
    }
  }

  void store_totals(Builder& builder) const override {
    Op loop = totals_loop_;
    for (const State& state : states_) {
      const ir::Type& factor = state.factors.tile;
      ir::LoopOp(loop).init(state.carried) = builder.broadcast(nothing(builder, state), state.terms.tile.shape);
      loop.operands.push_back(builder.broadcast(number(builder, factor.dtype, 1), factor.shape));
      loop.operands.push_back(builder.broadcast(builder.literal(DType::Bool, 0), factor.shape));
    }
    const std::vector<Value> results = run_share(builder, loop, parts_.share(builder, loop));
    const Value row = parts_.row(builder, parts_.own);
    Value grows = builder.literal(DType::I32, 0);
    for (const State& state : states_) {
      store_row(builder, {state.factors, state.terms}, row, {results[state.product], results[state.carried]});
      grows = builder.apply(Max, {grows, largest(builder, builder.convert(results[state.product + 1], DType::I32))});
    }
    store_rows(builder, growths_, {row}, grows);
  }

  void start(Builder& builder, Op& loop, Share& share) override {
    const Value zero = builder.integer(0);
    const Value first_row = parts_.row(builder, zero);
    const Value is_tame = builder.apply(Eq, {any_growth(builder), builder.literal(DType::I32, 0)});
    const Value all_or_none = builder.apply(Select, {is_last(builder), ir::LoopOp(loop).count(), zero});
    share = {builder.apply(Select, {is_tame, share.first, zero}),
             builder.apply(Select, {is_tame, share.trips, all_or_none})};
    const Value earlier = builder.apply(Select, {is_tame, parts_.own, zero});
    for (const State& state : states_) {
      Value& init = ir::LoopOp(loop).init(state.carried);
      init = advance(builder, state, init, first_row, earlier);
    }
  }

  // The last part has no totals, so its row is free for the final state.
  void store(Builder& builder, const std::vector<Value>& results) const override {
    const Value row = builder.apply(Select, {is_last(builder), last_row(builder), builder.integer(-1)});
    for (const State& state : states_) store_rows(builder, state.terms, {row}, results[state.carried]);
  }

  void combine(Builder& builder) const override {
    for (const State& state : states_)
      define(builder, loop_.results[state.carried], load_rows(builder, state.terms, {last_row(builder)}));
  }

 private:
  struct State {
    std::size_t carried = 0;
    std::size_t product = 0;  // among the carried values of `totals_loop_`; the next says whether it has grown
    TileTable factors;
    TileTable terms;
  };

  static Value nothing(Builder& builder, const State& state) {
    return builder.literal(state.terms.tile.dtype, *identity_of(Add, state.terms.tile.dtype));
  }

  static Value largest(Builder& builder, Value tile) {
    while (!builder.type_of(tile).is_scalar()) tile = builder.reduce(Max, tile, 0);
    return tile;
  }

  Value last_part(Builder& builder) const { return builder.apply(Sub, {parts_.count, builder.integer(1)}); }
  Value last_row(Builder& builder) const { return parts_.row(builder, last_part(builder)); }
  Value is_last(Builder& builder) const { return builder.apply(Eq, {parts_.own, last_part(builder)}); }

  // The count of trips depends on it. A producer warp can follow scalars, but not the reduction of a tile.
  Value any_growth(Builder& builder) const {
    constexpr int kMostScalars = 32;
    if (parts_.most > kMostScalars)
      return largest(builder, load_rows(builder, growths_, {parts_.row(builder, builder.integer(0)), last_row(builder)},
                                        parts_.most));
    Value any = builder.literal(DType::I32, 0);
    for (int part = 0; part + 1 < parts_.most; ++part) {
      const Value exists = builder.apply(Lt, {builder.integer(part), last_part(builder)});
      const Value row =
          builder.apply(Select, {exists, parts_.row(builder, builder.integer(part)), builder.integer(-1)});
      any = builder.apply(Or, {any, load_rows(builder, growths_, {row})});
    }
    return any;
  }

  // Takes `init` through the totals of `count` parts.
  Value advance(Builder& builder, const State& state, Value init, Value first_row, Value count) const {
    const ir::Type& type = state.terms.tile;
    const int at_once = parts_.rows_at_once(4 * type.elements());
    ir::Region body;
    Builder inner(builder.kernel(), body, builder.position);
    const Value done = inner.apply(Mul, {inner.parameter({DType::I64, {}}), inner.integer(at_once)});
    const Value before = inner.parameter(type);
    const std::vector<Value> rows = {inner.apply(Add, {first_row, done}), inner.apply(Add, {first_row, count})};
    const Value terms = load_rows(inner, state.terms, rows, at_once, *identity_of(Add, type.dtype));
    Value factors = load_rows(inner, state.factors, rows, at_once, from_double(type.dtype, 1));
    ir::Shape along = inner.type_of(factors).shape;
    along.resize(type.shape.size() + 1, 1);
    factors = inner.broadcast(inner.reshape(factors, along), inner.type_of(terms).shape);
    const std::vector<Value> step = inner.add(ir::Reduce{0}, {factors, terms}, {type, type},
                                              {affine_combiner(builder.kernel(), type.dtype, builder.position)});
    body.yields = {inner.apply(Add, {inner.apply(Mul, {step[0], before}), step[1]})};
    return builder.add(ir::For{}, {builder.apply(CeilDiv, {count, builder.integer(at_once)}), init}, {type}, {body})[0];
  }

  const Parts& parts_;
  const Op& loop_;
  Op totals_loop_;
  TileTable growths_;
  std::vector<State> states_;
};

}  // namespace

std::unique_ptr<SeededPartials> partials_of(Builder& host, const Parts& parts, const Op& loop,
                                            const std::vector<Recurrence>& recurrences) {
  return std::make_unique<RecurrencePartials>(host, parts, loop, recurrences);
}

}  // namespace kiln::split
