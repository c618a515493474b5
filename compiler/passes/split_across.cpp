// Reduce-then-scan: an `across` scan becomes three launches. The first stores each tile's aggregate, the second scans
// the aggregates, and the third scans each tile from its prefix.
//
// A combiner need have no identity, yet the first tile of a chain has nothing before it and a position that is not live
// adds nothing. So every element here gains a flag, "is present", and the combiner learns to skip those that lack it.

#include "compiler/passes/split_across.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/analysis/combiner.h"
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
using Values = std::vector<Value>;

constexpr int kTotalsInOneStep = 1024;  // elements, of the scan over a chain's totals

std::vector<ir::Type> types_of(const ir::Kernel& kernel, const Values& values) {
  std::vector<ir::Type> types;
  for (const Value value : values) types.push_back(kernel.type_of(value));
  return types;
}

Values joined(Values a, const Values& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// Splits one `parallel` at an `across` scan.
class Splitter {
 public:
  Splitter(Builder& host, const Op& parallel, const Op& scan)
      : host_(host),
        kernel_(host.kernel()),
        parallel_(parallel),
        scan_op_(scan),
        scan_(*scan.as<ir::Scan>()),
        steps_(ir::ParallelOp(parallel).count(*scan_.across)),
        inputs_(scan.operands.begin(), scan.operands.begin() + std::ssize(scan.results)),
        fission_(host, parallel, scan, joined(inputs_, {ir::FoldOp(scan).live()})),
        chains_(count_iterations(host, parallel, scan_.across)),
        rows_in_chain_(host.apply(Add, {steps_, host.integer(1)})) {}

  // Adds the first two `parallel`s to the kernel, and gives the last, which may hold more `across` scans.
  Op split() {
    const Value rows = host_.apply(Mul, {chains_, rows_in_chain_});
    ir::Shape shape = kernel_.type_of(inputs_[0]).shape;
    shape.erase(shape.begin() + scan_.axis);
    for (const Value input : inputs_)
      totals_.push_back(add_table(host_, "across", rows, {kernel_.type_of(input).dtype, shape}));
    totals_.push_back(add_table(host_, "across", rows, {DType::Bool, shape}));
    add_tile_totals();
    add_chain_scan();
    return rest();
  }

 private:
  struct Place {
    Value step;  // in scan order
    Value row;   // that comes before this step's total
  };

  Place place_of_iteration(Builder& builder) const {
    Value step = ir::ParallelOp(parallel_).index(*scan_.across);
    if (scan_.reverse) step = builder.apply(Sub, {builder.apply(Sub, {steps_, builder.integer(1)}), step});
    const Value chain = number_iteration(builder, parallel_, scan_.across);
    return {step, builder.apply(Add, {builder.apply(Mul, {chain, rows_in_chain_}), step})};
  }

  Region combiner() const { return skipping(kernel_, ir::FoldOp(scan_op_).combiner(), scan_op_.position); }

  Values flagged_inputs(Builder& builder) const {
    return joined(inputs_, {builder.broadcast(live_positions(builder, scan_op_), builder.type_of(inputs_[0]).shape)});
  }

  std::vector<ir::Type> total_types() const {
    std::vector<ir::Type> types;
    for (const TileTable& table : totals_) types.push_back(table.tile);
    return types;
  }

  Values blank_total(Builder& builder) const {
    Values blank;
    for (const TileTable& table : totals_)
      blank.push_back(builder.broadcast(builder.literal(table.tile.dtype, 0), table.tile.shape));
    return blank;
  }

  void add_tile_totals() {
    Region region = fission_.first_half();
    Builder builder(kernel_, region, scan_op_.position);
    const Place place = place_of_iteration(builder);
    const Values total = builder.add(ir::Reduce{scan_.axis}, flagged_inputs(builder), total_types(),
                                     {scan_.reverse ? flipped(combiner()) : combiner()});
    store_row(builder, totals_, builder.apply(Add, {place.row, builder.integer(1)}), total);

    Region at_start;
    Builder starter(kernel_, at_start, scan_op_.position);
    Values init = blank_total(starter);
    if (scan_.has_init) {
      std::ranges::copy(ir::FoldOp(scan_op_).inits(), init.begin());
      init.back() = starter.broadcast(starter.literal(DType::Bool, 1), totals_[0].tile.shape);
    }
    store_row(starter, totals_, place.row, init);
    builder.add(ir::If{}, {builder.apply(Eq, {place.step, builder.integer(0)})}, {}, {at_start, Region{}});
    host_.add(ir::Parallel{}, parallel_.operands, {}, {host_.clone(region)});
  }

  // Scans each chain's rows in place, so that row s becomes everything before step s.
  void add_chain_scan() {
    const int count = static_cast<int>(std::max<std::int64_t>(kTotalsInOneStep / totals_[0].tile.elements(), 1));
    Region region;
    Builder builder(kernel_, region, scan_op_.position);
    const Value first_row = builder.apply(Mul, {builder.parameter({DType::I64, {}}), rows_in_chain_});
    const Value limit = builder.apply(Add, {first_row, steps_});

    Region loop;
    Builder inner(kernel_, loop, scan_op_.position);
    const Value done = inner.apply(Mul, {inner.parameter({DType::I64, {}}), inner.integer(count)});
    const Values rows = {inner.apply(Add, {first_row, done}), limit};
    Values tiles;
    Values before;
    for (const TileTable& table : totals_) {
      before.push_back(inner.parameter(table.tile));
      tiles.push_back(load_rows(inner, table, rows, count));
    }
    tiles = inner.add(ir::Scan{.has_init = true}, joined(tiles, before), types_of(kernel_, tiles), {combiner()});
    for (std::size_t i = 0; i < tiles.size(); ++i) store_rows(inner, totals_[i], rows, tiles[i]);
    for (const Value tile : tiles) {
      ir::Shape last = inner.type_of(tile).shape;
      std::vector<int> offsets(last.size());
      offsets[0] = std::exchange(last[0], 1) - 1;
      loop.yields.push_back(inner.reshape(inner.slice(tile, offsets, last), totals_[0].tile.shape));
    }
    const Value trips = builder.apply(CeilDiv, {steps_, builder.integer(count)});
    builder.add(ir::For{}, joined({trips}, blank_total(builder)), total_types(), {loop});
    host_.add(ir::Parallel{}, {chains_}, {}, {region});
  }

  Op rest() {
    Region region = fission_.resume();
    Builder builder(kernel_, region, scan_op_.position);
    const Place place = place_of_iteration(builder);
    const Values inputs = flagged_inputs(builder);
    Values operands = inputs;
    for (const TileTable& table : totals_) operands.push_back(load_rows(builder, table, {place.row}));
    const ir::Scan within_tile{scan_.axis, scan_.reverse, scan_.exclusive, true, std::nullopt};
    builder.add(within_tile, operands, types_of(kernel_, inputs), {combiner()});
    std::ranges::copy(scan_op_.results, region.ops.back().results.begin());
    fission_.finish(region);
    return {ir::Parallel{}, parallel_.operands, {}, {std::move(region)}, parallel_.position};
  }

  Builder& host_;
  ir::Kernel& kernel_;
  const Op& parallel_;
  const Op& scan_op_;
  const ir::Scan& scan_;
  Value steps_;
  Values inputs_;
  Fission fission_;
  Value chains_;
  Value rows_in_chain_;            // Row 0 of a chain holds its init, and row s + 1 the total of step s.
  std::vector<TileTable> totals_;  // the flag last
};

}  // namespace

std::vector<int> split_across(ir::Kernel& kernel, const std::vector<bool>& chosen) {
  std::vector<int> origins;
  if (std::ranges::count(chosen, true) == 0) {
    origins.resize(chosen.size());
    std::iota(origins.begin(), origins.end(), 0);
    return origins;
  }
  Builder host(kernel, kernel.body);
  int index = 0;
  for (Op& op : std::exchange(kernel.body.ops, {})) {
    if (op.is<ir::Parallel>()) {
      host.position = op.position;
      while (chosen[index] && std::ranges::any_of(op.body().ops, ir::is_across)) {
        op = Splitter(host, op, *std::ranges::find_if(op.body().ops, ir::is_across)).split();
        origins.insert(origins.end(), 2, index);
      }
      origins.push_back(index++);
    }
    kernel.body.ops.push_back(std::move(op));
  }
  simplify(kernel);
  return origins;
}

}  // namespace kiln
