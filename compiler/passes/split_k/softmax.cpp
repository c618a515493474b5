// Flash-decoding. Each part of an online softmax has a maximum of its own, and sums that are relative to it:
//
//     top = max(tops);   sum = the total of sums[part] * exp((tops[part] - top) * c)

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

class SoftmaxPartials : public Partials {
 public:
  SoftmaxPartials(Builder& host, const Parts& parts, const Op& loop, const OnlineSoftmax& softmax)
      : parts_(parts), loop_(loop), softmax_(softmax), top_(host.type_of(loop.results[softmax.maximum])) {
    for (const Value result : loop.results)
      tables_.push_back(add_table(host, "parts", parts.rows(host), host.type_of(result)));
  }

  // A later part may see only masked scores, and from -inf would then find -inf - -inf.
  void start(Builder& builder, Op& op, Share& /*share*/) override {
    const ir::LoopOp loop(op);
    const Value is_first = builder.apply(Eq, {parts_.own, builder.integer(0)});
    const Value lowest = builder.literal(top_.dtype, minus_infinity() - 1);
    Value& top = loop.init(softmax_.maximum);
    top = builder.apply(Select, {is_first, top, builder.apply(Max, {top, lowest})});
    for (const OnlineSoftmax::Sum& sum : softmax_.sums) {
      Value& init = loop.init(sum.carried);
      init = builder.apply(Select, {is_first, init, builder.literal(builder.type_of(init).dtype, 0)});
    }
  }

  void store(Builder& builder, const std::vector<Value>& results) const override {
    store_row(builder, tables_, parts_.row(builder, parts_.own), results);
  }

  void combine(Builder& builder) const override {
    const Value has_run = builder.apply(Lt, {builder.integer(0), ir::LoopOp(loop_).count()});
    const auto finish = [&](std::size_t i, Value total) {
      define(builder, loop_.results[i], builder.apply(Select, {has_run, total, ir::LoopOp(loop_).init(i)}));
    };
    const Value top =
        builder.reduce(Max, load_tops(builder, parts_.rows_from(builder, builder.integer(0)), parts_.most), 0);
    finish(softmax_.maximum, top);
    for (const OnlineSoftmax::Sum& sum : softmax_.sums) finish(sum.carried, add_up(builder, sum, top));
  }

 private:
  Bits minus_infinity() const { return *identity_of(Max, top_.dtype); }

  Value load_tops(Builder& builder, const std::vector<Value>& span, int count) const {
    return load_rows(builder, tables_[softmax_.maximum], span, count, minus_infinity());
  }

  Value add_up(Builder& builder, const OnlineSoftmax::Sum& sum, Value top) const {
    ir::Type type = tables_[sum.carried].tile;
    const int at_once = parts_.rows_at_once(type.elements());
    type.shape.insert(type.shape.begin(), at_once);
    ir::Region body;
    Builder inner(builder.kernel(), body, builder.position);
    const Value first = inner.apply(Mul, {inner.parameter({DType::I64, {}}), inner.integer(at_once)});
    const Value before = inner.parameter(type);
    body.yields = {inner.apply(Add, {before, rescaled_rows(inner, sum, top, parts_.rows_from(inner, first), at_once)})};
    const Value trips = builder.apply(CeilDiv, {parts_.count, builder.integer(at_once)});
    const Value zeros = builder.broadcast(builder.literal(type.dtype, 0), type.shape);
    return builder.reduce(Add, builder.add(ir::For{}, {trips, zeros}, {type}, {body})[0], 0);
  }

  Value rescaled_rows(Builder& builder, const OnlineSoftmax::Sum& sum, Value top, const std::vector<Value>& span,
                      int count) const {
    const Value tops = load_tops(builder, span, count);
    const ir::Shape shape = builder.type_of(tops).shape;
    Value gap = builder.apply(Sub, {tops, builder.broadcast(top, shape)});
    for (const Value factor : softmax_.factors) gap = builder.apply(Mul, {gap, builder.broadcast(factor, shape)});
    const Value is_absent = builder.apply(Eq, {tops, builder.literal(top_.dtype, minus_infinity())});
    const Value shrink =
        builder.apply(Select, {is_absent, builder.literal(top_.dtype, 0), builder.apply(softmax_.exponential, {gap})});

    const Value rows = load_rows(builder, tables_[sum.carried], span, count);
    ir::Shape along(builder.type_of(rows).rank(), 1);
    along[0] = count;
    if (sum.axis) along[*sum.axis + 1] = top_.shape[0];
    return builder.apply(Mul, {rows, builder.broadcast(builder.reshape(shrink, along), builder.type_of(rows).shape)});
  }

  const Parts& parts_;
  const Op& loop_;
  const OnlineSoftmax& softmax_;
  ir::Type top_;
  std::vector<TileTable> tables_;  // by carried value
};

}  // namespace

std::unique_ptr<Partials> partials_of(Builder& host, const Parts& parts, const Op& loop, const OnlineSoftmax& softmax) {
  return std::make_unique<SoftmaxPartials>(host, parts, loop, softmax);
}

}  // namespace kiln::split
