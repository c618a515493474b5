// A reduction with `across` becomes a tree over separate launches, so that no block waits for another:
//
//     parallel r, c {                            parallel r, c { T[r, c] = sum(x[r, c]) }
//       t = sum(x[r, c], across = c)      =>     parallel r    { T[r, 0] = sum(T[r, :]) }      only for long chains
//       y[r, c] = x[r, c] / t                    parallel r, c { y[r, c] = x[r, c] / sum(T[r, what is left]) }
//     }
//
// The tree's shape depends only on the sizes, so every iteration gets the same bits on every run.

#include "compiler/passes/split_across_reductions.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/ir/operands.h"
#include "compiler/passes/fission.h"
#include "compiler/passes/monoid.h"
#include "compiler/passes/simplify.h"

namespace kiln {
namespace {

using enum ScalarOp;
using ir::Builder;
using ir::Op;
using ir::Region;
using ir::Value;

// Elements of a chain's totals that each iteration may read for itself, which is quicker than a launch.
constexpr int kReadByAll = 256;
constexpr int kReadInOneTrip = 4096;

bool is_across_reduction(const Op& op) { return op.is<ir::Reduce>() && op.as<ir::Reduce>()->across; }

class Splitter {
 public:
  Splitter(Builder& host, const Op& parallel, const Op& reduce)
      : host_(host),
        parallel_(parallel),
        reduce_(reduce),
        dimension_(*reduce.as<ir::Reduce>()->across),
        steps_(ir::ParallelOp(parallel).count(dimension_)),
        total_(host.type_of(reduce.result())),
        fission_(host, parallel, reduce, {}),
        monoid_(host.kernel(), ir::FoldOp(reduce).combiner(), reduce.position),
        tables_(monoid_.add_tables(host, count_iterations(host, parallel), total_.shape)),
        is_long_(host.apply(Lt, {host.integer(rows_in(kReadByAll)), steps_})) {}

  // Adds the first two `parallel`s to the kernel, and gives the last, which may hold more such reductions.
  Op split() {
    add_tile_totals();
    add_long_chains();
    return rest();
  }

 private:
  int rows_in(int elements) const {
    return static_cast<int>(std::bit_floor(std::max<std::uint64_t>(elements / total_.elements(), 1)));
  }

  Value first_row(Builder& builder) const {
    return builder.apply(Mul, {number_iteration(builder, parallel_, dimension_), steps_});
  }

  void add_tile_totals() {
    Region region = fission_.first_half();
    Builder builder(host_.kernel(), region, reduce_.position);
    const ir::FoldOp fold(reduce_);
    const Monoid::Element elements =
        monoid_.element(builder, {fold.inputs().begin(), fold.inputs().end()}, live_positions(builder, reduce_));
    const Value row = builder.apply(Add, {first_row(builder), ir::ParallelOp(parallel_).index(dimension_)});
    store_row(builder, tables_, row, monoid_.reduce(builder, elements, fold.axis()));
    host_.add(ir::Parallel{}, parallel_.operands, {}, {host_.clone(region)});
  }

  void add_long_chains() {
    Region region;
    Builder builder(host_.kernel(), region, reduce_.position);
    const Value first = builder.apply(Mul, {builder.parameter({DType::I64, {}}), steps_});
    const Value end = builder.apply(Add, {first, steps_});
    store_row(builder, tables_, first, monoid_.reduce_rows(builder, tables_, first, end, rows_in(kReadInOneTrip)));
    const Value chains = count_iterations(host_, parallel_, dimension_);
    host_.add(ir::Parallel{}, {host_.apply(Select, {is_long_, chains, host_.integer(0)})}, {}, {region});
  }

  Op rest() {
    const Value rows_left = host_.apply(Select, {is_long_, host_.integer(1), steps_});
    Region region = fission_.resume();
    Builder builder(host_.kernel(), region, reduce_.position);
    const Value first = first_row(builder);
    monoid_.reduce_few_rows(builder, tables_, first, builder.apply(Add, {first, rows_left}), rows_in(kReadByAll));
    std::ranges::copy(reduce_.results, region.ops.back().results.begin());
    fission_.finish(region);

    // Where a whole chain would only store its total, one iteration will do.
    std::vector<Value> counts = parallel_.operands;
    if (!fission_.second_half_varies_along(dimension_))
      counts[dimension_] = host_.apply(Min, {steps_, host_.integer(1)});
    return {ir::Parallel{}, counts, {}, {std::move(region)}, parallel_.position};
  }

  Builder& host_;
  const Op& parallel_;
  const Op& reduce_;
  int dimension_;
  Value steps_;
  ir::Type total_;
  Fission fission_;
  Monoid monoid_;
  std::vector<TileTable> tables_;  // a row for each iteration, chain by chain
  Value is_long_;
};

}  // namespace

void split_across_reductions(ir::Kernel& kernel) {
  const auto has_any = [](const Op& op) {
    return op.is<ir::Parallel>() && std::ranges::any_of(op.body().ops, is_across_reduction);
  };
  if (std::ranges::none_of(kernel.body.ops, has_any)) return;
  simplify(kernel);  // Dead code would keep values alive over the cuts.
  Builder host(kernel, kernel.body);
  for (Op& op : std::exchange(kernel.body.ops, {})) {
    host.position = op.position;
    while (has_any(op)) op = Splitter(host, op, *std::ranges::find_if(op.body().ops, is_across_reduction)).split();
    kernel.body.ops.push_back(std::move(op));
  }
  simplify(kernel);
}

}  // namespace kiln
