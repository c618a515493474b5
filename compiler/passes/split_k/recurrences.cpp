// Reduce-then-scan, for a loop that carries h = a h + x. Any run of its trips comes to one such step, whose a is the
// product of theirs, and whose x is what they make of h = 0.
//
//     parallel r {                   parallel part, r { for t of part { A *= a;  X = a X + x }  T[r, part] = (A, X) }
//       for t {                =>    parallel part, r { for q < part { h = T[r, q].A h + T[r, q].X }
//         h = a h + x;  y[t] = h                        for t of part { h = a h + x;  y[t] = h } }
//     } }
//
// Where h is several values, a is a matrix. A product of factors whose norms are above 1 may overflow although h does
// not. If any part meets one, the last runs the whole loop.

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "compiler/analysis/combiner.h"
#include "compiler/analysis/running_values.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/split_k/partials.h"
#include "compiler/passes/split_k/slopes.h"
#include "compiler/passes/tile_table.h"

namespace kiln::split {
namespace {

using enum ScalarOp;
using ir::Builder;
using ir::Op;
using ir::Value;

Value number(Builder& builder, DType type, double value) { return builder.literal(type, from_double(type, value)); }

// The items of a vector, or of a matrix row by row.
using Items = std::vector<Value>;

Value inner_product(Builder& builder, std::size_t size, const auto& left, const auto& right) {
  Value total = apply_broadcasting(builder, Mul, {left(0), right(0)});
  for (std::size_t k = 1; k < size; ++k)
    total = apply_broadcasting(builder, Add, {total, apply_broadcasting(builder, Mul, {left(k), right(k)})});
  return total;
}

// `a` is a square matrix of that size, and `b` another or a vector.
Items multiply(Builder& builder, std::size_t size, std::span<const Value> a, std::span<const Value> b) {
  const std::size_t columns = b.size() / size;
  Items product;
  for (std::size_t i = 0; i < b.size(); ++i)
    product.push_back(inner_product(
        builder, size, [&](std::size_t k) { return a[i / columns * size + k]; },
        [&](std::size_t k) { return b[k * columns + i % columns]; }));
  return product;
}

// Whether the matrix may lengthen a vector. Gershgorin's bound on its product with its transpose is exact for a number,
// real or complex.
Value may_grow(Builder& builder, std::size_t size, const Items& a) {
  const DType type = builder.type_of(a[0]).dtype;
  Value grows = builder.literal(DType::Bool, 0);
  for (std::size_t i = 0; i < size; ++i) {
    Value bound = number(builder, type, 0);
    for (std::size_t j = 0; j < size; ++j) {
      const Value item = inner_product(
          builder, size, [&](std::size_t k) { return a[k * size + i]; },
          [&](std::size_t k) { return a[k * size + j]; });
      bound = apply_broadcasting(builder, Add, {bound, builder.apply(Abs, {item})});
    }
    grows = apply_broadcasting(builder, Or, {grows, builder.apply(Lt, {number(builder, type, 1), bound})});
  }
  return grows;
}

// A step is the items of its a, and then those of its x.
Items take_step(Builder& builder, std::span<const Value> step, std::span<const Value> state) {
  Items next = multiply(builder, state.size(), step, state);
  for (std::size_t i = 0; i < next.size(); ++i) next[i] = builder.apply(Add, {next[i], step.last(next.size())[i]});
  return next;
}

ir::Region affine_combiner(ir::Kernel& kernel, std::size_t size, DType type, ir::Position position) {
  ir::Region region;
  Builder builder(kernel, region, position);
  const std::size_t items = size * size + size;
  for (std::size_t i = 0; i < 2 * items; ++i) builder.parameter({type, {}});
  const std::span<const Value> earlier = std::span(region.parameters).first(items);
  const std::span<const Value> later = std::span(region.parameters).last(items);
  region.yields = multiply(builder, size, later, earlier.first(size * size));
  for (const Value item : take_step(builder, later, earlier.last(size))) region.yields.push_back(item);
  return region;
}

void remove_effects(ir::Region& region) {
  std::erase_if(region.ops,
                [](const Op& op) { return op.is<ir::Store>() || op.is<ir::Atomic>() || op.is<ir::Assert>(); });
  for (Op& op : region.ops) {
    for (ir::Region& inner : op.regions) remove_effects(inner);
  }
}

// Adds to the body of a copy of `loop` the ops that find each trip's a, and gives its items, which have one shape.
Items differentiate(Builder& body, const ir::BasicUseDef<Op>& defs, const Op& loop, const Recurrence& recurrence) {
  const std::unordered_set<Value> running = running_values(loop);
  std::vector<Op> ops = std::exchange(body.region().ops, {});
  std::vector<Slopes> columns(recurrence.carried.size(), Slopes(body, defs));
  for (std::size_t j = 0; j < columns.size(); ++j) {
    const Value state = ir::LoopOp(loop).carried(recurrence.carried[j]);
    columns[j].seed(state, number(body, body.type_of(state).dtype, 1));
  }
  auto step = recurrence.steps.begin();
  for (Op& op : ops) {
    const bool is_step = step != recurrence.steps.end() && !op.results.empty() && op.result() == (*step)->result();
    for (std::size_t j = 0; is_step && j < columns.size(); ++j) {
      if (op.is<ir::Scan>()) {
        columns[j].extend(op, running);
      } else {
        columns[j].follow(op);
      }
    }
    body.region().ops.push_back(std::move(op));
    if (is_step) ++step;
  }
  Items factor;
  for (const std::size_t i : recurrence.carried) {
    for (Slopes& column : columns) factor.push_back(column.at(ir::LoopOp(loop).next(i)));
  }
  return broadcast_together(body, factor);
}

class RecurrencePartials : public SeededPartials {
 public:
  RecurrencePartials(Builder& host, const Parts& parts, const Op& loop, const std::vector<Recurrence>& recurrences)
      : parts_(parts),
        loop_(loop),
        totals_loop_(loop),
        growths_(add_table(host, "parts", parts.rows(host), {DType::I32, {}})) {
    const ir::BasicUseDef<Op> defs(parts.parallel.body(), host.kernel().types.size());
    remove_effects(totals_loop_.body());
    Builder inside(host.kernel(), totals_loop_.body(), loop.position);
    std::vector<Value>& yields = totals_loop_.body().yields;
    for (const Recurrence& recurrence : recurrences) {
      const std::size_t size = recurrence.carried.size();
      const Items factor = differentiate(inside, defs, loop, recurrence);
      const ir::Type type = host.type_of(factor[0]);
      State& state = states_.emplace_back(State{recurrence.carried, yields.size()});
      Items product;
      for (std::size_t i = 0; i < factor.size(); ++i) {
        product.push_back(inside.parameter(type));
        state.factors.push_back(add_table(host, "parts", parts.rows(host), type));
      }
      for (const std::size_t i : recurrence.carried)
        state.terms.push_back(add_table(host, "parts", parts.rows(host), host.type_of(loop.results[i])));
      // A product that may have grown becomes NaN, and stays so.
      Items next = multiply(inside, size, factor, product);
      if (is_float(type.dtype))
        next[0] = inside.apply(Select, {may_grow(inside, size, factor), number(inside, type.dtype, NAN), next[0]});
      yields.insert(yields.end(), next.begin(), next.end());
    }
  }

  void store_totals(Builder& builder) const override {
    Op loop = totals_loop_;
    for (const State& state : states_) {
      const ir::Type& type = state.terms[0].tile;
      const ir::Shape& shape = state.factors[0].tile.shape;
      for (const std::size_t i : state.carried)
        ir::LoopOp(loop).init(i) =
            builder.broadcast(builder.literal(type.dtype, *identity_of(Add, type.dtype)), type.shape);
      for (std::size_t i = 0; i < state.factors.size(); ++i)
        loop.operands.push_back(builder.broadcast(builder.literal(type.dtype, state.unit_factor(i)), shape));
    }
    const std::vector<Value> results = run_share(builder, loop, parts_.share(builder, loop));
    const Value row = parts_.row(builder, parts_.own);
    Value grows = builder.literal(DType::I32, 0);
    for (const State& state : states_) {
      const std::span<const Value> product = std::span(results).subspan(state.product, state.factors.size());
      store_row(builder, state.factors, row, {product.begin(), product.end()});
      store_row(builder, state.terms, row, state.among(results));
      const Value has_grown = builder.apply(Ne, {product[0], product[0]});
      grows = builder.apply(Max, {grows, largest(builder, builder.convert(has_grown, DType::I32))});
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
      const Items inits = advance(builder, state, state.among(ir::LoopOp(loop).inits()), first_row, earlier);
      for (std::size_t i = 0; i < inits.size(); ++i) ir::LoopOp(loop).init(state.carried[i]) = inits[i];
    }
  }

  // The last part has no totals, so its row is free for the final state.
  void store(Builder& builder, const std::vector<Value>& results) const override {
    const Value row = builder.apply(Select, {is_last(builder), last_row(builder), builder.integer(-1)});
    for (const State& state : states_) store_row(builder, state.terms, row, state.among(results));
  }

  void combine(Builder& builder) const override {
    for (const State& state : states_) {
      for (std::size_t i = 0; i < state.carried.size(); ++i)
        define(builder, loop_.results[state.carried[i]], load_rows(builder, state.terms[i], {last_row(builder)}));
    }
  }

 private:
  struct State {
    std::vector<std::size_t> carried;
    std::size_t product = 0;  // its first item, among the carried values of `totals_loop_`
    std::vector<TileTable> factors;
    std::vector<TileTable> terms;

    Bits unit_factor(std::size_t item) const {
      return from_double(factors[item].tile.dtype, item % (carried.size() + 1) == 0 ? 1 : 0);
    }
    Items among(std::span<const Value> all) const {
      Items own;
      for (const std::size_t i : carried) own.push_back(all[i]);
      return own;
    }
  };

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

  // Takes `inits` through the totals of `count` parts.
  Items advance(Builder& builder, const State& state, Items inits, Value first_row, Value count) const {
    const ir::Type& type = state.terms[0].tile;
    const int at_once = parts_.rows_at_once(4 * std::ssize(state.factors) * type.elements());
    ir::Region body;
    Builder inner(builder.kernel(), body, builder.position);
    const Value done = inner.apply(Mul, {inner.parameter({DType::I64, {}}), inner.integer(at_once)});
    const std::vector<Value> rows = {inner.apply(Add, {first_row, done}), inner.apply(Add, {first_row, count})};
    Items steps;
    for (const TileTable& table : state.factors) {
      const Value factors = load_rows(inner, table, rows, at_once, state.unit_factor(steps.size()));
      ir::Shape along = inner.type_of(factors).shape;
      along.resize(type.shape.size() + 1, 1);
      steps.push_back(inner.reshape(factors, along));
    }
    Items before;
    for (const TileTable& table : state.terms) {
      steps.push_back(load_rows(inner, table, rows, at_once, *identity_of(Add, type.dtype)));
      before.push_back(inner.parameter(type));
    }
    const Items step = inner.add(ir::Reduce{0}, broadcast_together(inner, steps), std::vector(steps.size(), type),
                                 {affine_combiner(builder.kernel(), before.size(), type.dtype, builder.position)});
    body.yields = take_step(inner, step, before);
    inits.insert(inits.begin(), builder.apply(CeilDiv, {count, builder.integer(at_once)}));
    return builder.add(ir::For{}, inits, std::vector(before.size(), type), {body});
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
