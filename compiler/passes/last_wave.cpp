// Index-set splitting for stream-K, in its hybrid form: whole waves of tiles run as they are, and split-K spreads the
// few that are left over the whole device. With 132 blocks:
//
//     parallel m in 0..7, n in 0..40       parallel m in 0..7, n in 0..37        259 tiles, in two waves
//                                     =>   parallel m in 0..7, n in 37..40       21 tiles, in 6 parts each
//
// Blocks that run together are then still at the same k, and share their operands in L2. The cut is across the longer
// of the last two dimensions, and the host works it out for each call. If the rest is over half a wave, nothing is cut.

#include "compiler/passes/last_wave.h"

#include <algorithm>

#include "compiler/ir/operands.h"

namespace kiln {

LastWave peel_last_wave(ir::Builder& host, const ir::Op& parallel, Wave wave, int most_parts) {
  using enum ScalarOp;
  using ir::Value;
  host.position = parallel.position;
  const auto apply = [&](ScalarOp op, Value a, Value b) { return host.apply(op, {a, b}); };
  const auto choose = [&](Value condition, Value a, Value b) { return host.apply(Select, {condition, a, b}); };
  const Value zero = host.integer(0);
  const Value one = host.integer(1);
  const Value cluster = host.integer(wave.cluster);
  const Value blocks = host.integer(wave.blocks);
  const auto in_clusters = [&](Value count) { return apply(Mul, apply(CeilDiv, count, cluster), cluster); };

  const std::vector<Value>& counts = parallel.operands;
  const std::size_t last = counts.size() - 1;
  const Value before_last = last > 0 ? counts[last - 1] : one;
  const Value cuts_last = last > 0 ? apply(Le, before_last, counts[last]) : host.literal(DType::Bool, 1);
  const Value length = choose(cuts_last, counts[last], before_last);
  Value breadth = last > 0 ? in_clusters(choose(cuts_last, before_last, counts[last])) : one;
  for (std::size_t i = 0; i + 1 < last; ++i) breadth = apply(Mul, breadth, counts[i]);
  breadth = apply(Max, breadth, one);

  const Value in_whole_waves = apply(Mul, apply(Div, apply(Mul, length, breadth), blocks), blocks);
  const Value fitting = apply(Mul, apply(Div, apply(Div, in_whole_waves, breadth), cluster), cluster);
  const Value whole = apply(Min, apply(Max, fitting, zero), length);
  const Value left = apply(Mul, in_clusters(apply(Sub, length, whole)), breadth);
  const Value parts = apply(Max, apply(Min, apply(Div, blocks, apply(Max, left, one)), host.integer(most_parts)), one);
  const Value cut = choose(apply(Lt, one, parts), whole, length);

  std::vector<Value> first_counts = counts;
  LastWave rest{{ir::Parallel{}, counts, {}, {ir::Region{}}, parallel.position}, parts};
  ir::Builder inside(host.kernel(), rest.parallel.body(), parallel.position);
  std::vector<Value> indices;
  for (std::size_t i = 0; i <= last; ++i) {
    Value& index = indices.emplace_back(inside.parameter({DType::I64, {}}));
    if (i + 1 < last) continue;
    const Value is_cut = i == last ? cuts_last : host.apply(Not, {cuts_last});
    // The bounds change nothing, but keep what is known of the indices' ranges.
    const Value start = apply(Min, choose(is_cut, cut, zero), counts[i]);
    first_counts[i] = choose(is_cut, start, counts[i]);
    ir::ParallelOp(rest.parallel).count(i) = apply(Max, apply(Sub, counts[i], start), zero);
    index = inside.apply(Min, {inside.apply(Add, {index, start}), counts[i]});
  }
  inside.inline_region(parallel.body(), indices);
  host.add(ir::Parallel{}, first_counts, {}, {host.clone(parallel.body())});
  return rest;
}

}  // namespace kiln
