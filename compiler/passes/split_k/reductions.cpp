// Each part of a reduction starts from nothing, and the parts' results are combined in order.

#include "compiler/analysis/combiner.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/monoid.h"
#include "compiler/passes/split_k/partials.h"

namespace kiln::split {
namespace {

using enum ScalarOp;
using ir::Builder;
using ir::Op;
using ir::Value;

constexpr std::int64_t kLargePartial = 1024;  // elements. Smaller ones are read several at a time.

class OpPartials : public Partials {
 public:
  OpPartials(Builder& host, const Parts& parts, const Op& loop, OpReduction reduction)
      : parts_(parts),
        loop_(loop),
        carried_(reduction.carried),
        operation_(reduction.operation),
        fold_(reduction.fold),
        table_(add_table(host, "parts", parts.rows(host),
                         host.type_of(fold_ != nullptr ? fold_->result() : loop.results[carried_]))),
        // A matrix unit need not read an accumulator of plain zeros.
        start_(operation_ == Add && is_product_loop(loop) ? 0 : *identity_of(operation_, table_.tile.dtype)) {}

  void start(Builder& builder, Op& loop, Share& /*share*/) override {
    ir::LoopOp(loop).init(carried_) =
        builder.broadcast(builder.literal(table_.tile.dtype, start_), builder.type_of(loop.results[carried_]).shape);
  }

  void store(Builder& builder, const std::vector<Value>& results) const override {
    store_rows(builder, table_, {parts_.row(builder, parts_.own)}, folded(builder, results[carried_]));
  }

  void combine(Builder& builder) const override {
    Value total = folded(builder, ir::LoopOp(loop_).init(carried_));
    if (table_.tile.elements() < kLargePartial) {
      total = builder.apply(operation_, {total, gather(builder)});
    } else if (shows_outside(loop_)) {
      total = fold_in_loop(builder, total);
    } else {
      for (int part = 0; part < parts_.most; ++part) {
        const Value exists = builder.apply(Lt, {builder.integer(part), parts_.count});
        const Value row =
            builder.apply(Select, {exists, parts_.row(builder, builder.integer(part)), builder.integer(-1)});
        total = builder.apply(operation_, {total, load_rows(builder, table_, {row}, 1, start_)});
      }
    }
    define(builder, (fold_ != nullptr ? fold_->result() : loop_.results[carried_]), total);
  }

 private:
  Value folded(Builder& builder, Value tile) const {
    return fold_ != nullptr ? builder.reduce(operation_, tile, ir::FoldOp(*fold_).axis()) : tile;
  }

  // A loop that stores may have many parts of a whole row each, whose loads would spill if they were unrolled.
  Value fold_in_loop(Builder& builder, Value start) const {
    ir::Region body;
    Builder inner(builder.kernel(), body, builder.position);
    const Value row = parts_.row(inner, inner.parameter({DType::I64, {}}));
    const Value before = inner.parameter(table_.tile);
    body.yields = {inner.apply(operation_, {before, load_rows(inner, table_, {row})})};
    return builder.add(ir::For{}, {parts_.count, start}, {table_.tile}, {body})[0];
  }

  Value gather(Builder& builder) const {
    const int at_once = parts_.rows_at_once(table_.tile.elements());
    const auto load = [&](int first) {
      return load_rows(builder, table_, parts_.rows_from(builder, builder.integer(first)), at_once, start_);
    };
    Value rows = load(0);
    for (int first = at_once; first < parts_.most; first += at_once)
      rows = builder.apply(operation_, {rows, load(first)});
    return builder.reduce(operation_, rows, 0);
  }

  const Parts& parts_;
  const Op& loop_;
  std::size_t carried_;
  ScalarOp operation_;
  const Op* fold_;
  TileTable table_;
  Bits start_;
};

class FnPartials : public Partials {
 public:
  FnPartials(Builder& host, const Parts& parts, const Op& loop, const FnReduction& reduction)
      : parts_(parts),
        loop_(loop),
        reduction_(reduction),
        shape_(host.type_of(loop.results[reduction.carried[0]]).shape),
        monoid_(host.kernel(), reduction.combiner, loop.position),
        tables_(monoid_.add_tables(host, parts.rows(host), shape_)) {}

  // A `fn` may have no identity to start from. So the loop gains a carried flag, which says whether it has met a term,
  // and takes its first term as it is.
  void start(Builder& builder, Op& op, Share& /*share*/) override {
    const ir::LoopOp loop(op);
    Builder inside(builder.kernel(), op.body(), op.position);
    const Value has_met = inside.parameter({DType::Bool, shape_});
    for (std::size_t item = 0; item < reduction_.carried.size(); ++item) {
      Value& next = loop.next(reduction_.carried[item]);
      next = inside.apply(Select, {has_met, next, reduction_.terms[item]});
    }
    flag_ = op.body().yields.size();
    op.body().yields.push_back(inside.apply(Or, {has_met, reduction_.mask.value_or(inside.literal(DType::Bool, 1))}));
    op.operands.push_back(builder.broadcast(builder.literal(DType::Bool, 0), shape_));
  }

  void store(Builder& builder, const std::vector<Value>& results) const override {
    std::vector<Value> items;
    for (const std::size_t i : reduction_.carried) items.push_back(results[i]);
    store_row(builder, tables_, parts_.row(builder, parts_.own), monoid_.element(builder, items, results[flag_]));
  }

  void combine(Builder& builder) const override {
    const std::vector<Value> rows = parts_.rows_from(builder, builder.integer(0));
    const Monoid::Element parts = monoid_.reduce_rows(
        builder, tables_, rows[0], rows[1], parts_.rows_at_once(tables_[0].tile.elements() * std::ssize(tables_)));
    std::vector<Value> inits;
    for (const std::size_t i : reduction_.carried) inits.push_back(ir::LoopOp(loop_).init(i));
    const Monoid::Element total =
        monoid_.combine(builder, monoid_.element(builder, inits, builder.literal(DType::Bool, 1)), parts);
    for (std::size_t item = 0; item < inits.size(); ++item)
      define(builder, loop_.results[reduction_.carried[item]], total[item]);
  }

 private:
  const Parts& parts_;
  const Op& loop_;
  const FnReduction& reduction_;
  ir::Shape shape_;
  Monoid monoid_;
  std::vector<TileTable> tables_;
  std::size_t flag_ = 0;  // its place among the carried values
};

}  // namespace

std::unique_ptr<Partials> partials_of(Builder& host, const Parts& parts, const Op& loop, OpReduction reduction) {
  return std::make_unique<OpPartials>(host, parts, loop, reduction);
}

std::unique_ptr<Partials> partials_of(Builder& host, const Parts& parts, const Op& loop, const FnReduction& reduction) {
  return std::make_unique<FnPartials>(host, parts, loop, reduction);
}

}  // namespace kiln::split
