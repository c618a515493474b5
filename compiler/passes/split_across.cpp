// Reduce-then-scan: an `across` scan becomes three launches. The first stores each tile's aggregate, the second scans
// the aggregates, and the third scans each tile from its prefix.
//
// A combiner need have no identity, yet the first tile of a chain has nothing before it and a position that is not live
// adds nothing. So every element here gains a flag, "is present", and the combiner learns to skip those that lack it.

#include "compiler/passes/split_across.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"
#include "compiler/passes/tile_table.h"

namespace kiln {
namespace {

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

// The combiner of (flag, x...). With `swapped`, its second element is the earlier one.
Region flagged_combiner(ir::Kernel& kernel, const Op& scan, bool swapped) {
  Region region;
  Builder builder(kernel, region, scan.position);
  Value flags[2];
  Values elements[2];
  for (const int side : {swapped ? 1 : 0, swapped ? 0 : 1}) {
    flags[side] = builder.parameter({DType::Bool, {}});
    for (const Value result : scan.results)
      elements[side].push_back(builder.parameter({kernel.type_of(result).dtype, {}}));
  }
  const Values combined = builder.inline_region(ir::FoldOp(scan).combiner(), joined(elements[0], elements[1]));
  region.yields = {builder.apply(ScalarOp::Or, {flags[0], flags[1]})};
  for (std::size_t i = 0; i < combined.size(); ++i) {
    const Value after_earlier = builder.apply(ScalarOp::Select, {flags[1], combined[i], elements[0][i]});
    region.yields.push_back(builder.apply(ScalarOp::Select, {flags[0], after_earlier, elements[1][i]}));
  }
  return region;
}

// Splits one `parallel` at its first `across` scan.
class Splitter {
 public:
  Splitter(Builder& host, Op parallel)
      : host_(host),
        kernel_(host.kernel()),
        parallel_(std::move(parallel)),
        body_(parallel_.body()),
        cut_(static_cast<std::size_t>(std::ranges::find_if(body_.ops, ir::is_across) - body_.ops.begin())),
        scan_op_(body_.ops[cut_]),
        scan_(*scan_op_.as<ir::Scan>()),
        steps_(ir::ParallelOp(parallel_).count(*scan_.across)),
        inputs_(scan_op_.operands.begin(), scan_op_.operands.begin() + std::ssize(scan_op_.results)) {}

  // Adds the first two `parallel`s to the kernel, and gives the last, which may hold more `across` scans.
  Op split() {
    host_.position = scan_op_.position;
    chains_ = host_.integer(1);
    for (int i = 0; i < std::ssize(parallel_.operands); ++i) {
      if (i != *scan_.across) chains_ = host_.apply(ScalarOp::Mul, {chains_, ir::ParallelOp(parallel_).count(i)});
    }
    // Row 0 of a chain holds its init, and row s + 1 the total of step s.
    rows_in_chain_ = host_.apply(ScalarOp::Add, {steps_, host_.integer(1)});
    rows_ = host_.apply(ScalarOp::Mul, {chains_, rows_in_chain_});
    ir::Shape shape = kernel_.type_of(inputs_[0]).shape;
    shape.erase(shape.begin() + scan_.axis);
    totals_ = {add_table(host_, "across", rows_, {DType::Bool, shape})};
    for (const Value input : inputs_)
      totals_.push_back(add_table(host_, "across", rows_, {kernel_.type_of(input).dtype, shape}));
    choose_what_to_keep();

    add_totals_block();
    add_chain_block();
    return rest_of_block();
  }

 private:
  bool may_share_memory(int a, int b) const {
    return a == b || (kernel_.tensors[a].parameter && kernel_.tensors[b].parameter);
  }

  // Of the ops before the scan, the last `parallel` runs again those that give the same again. It loads the others'
  // results.
  void choose_what_to_keep() {
    std::unordered_set<Value> used;
    const auto note_uses = [&](const Op& op) {
      used.insert(op.operands.begin(), op.operands.end());
      for (const Region& region : op.regions) used.insert(region.yields.begin(), region.yields.end());
    };
    std::vector<int> written;
    repeated_.resize(cut_);
    for (std::size_t i = body_.ops.size(); i-- > 0;) {
      const Op& op = body_.ops[i];
      if (i < cut_) {
        const ir::Effects effects = ir::effects_of(op);
        written.insert(written.end(), effects.writes.begin(), effects.writes.end());
        const auto shares = [&](int a, int b) { return may_share_memory(a, b); };
        const bool is_stale = std::ranges::find_first_of(effects.reads, written, shares) != effects.reads.end();
        repeated_[i] = effects.writes.empty() && !effects.reports && !is_stale;
      }
      if (i >= cut_ || repeated_[i]) {
        if (i < cut_ && std::ranges::none_of(op.results, [&](Value result) { return used.contains(result); })) {
          repeated_[i] = false;
          continue;
        }
        note_uses(op);
        for (const Region& region : op.regions) ir::walk(region, note_uses);
        continue;
      }
      for (const Value result : op.results) {
        if (used.contains(result))
          saved_.emplace(result, add_table(host_, "across", rows_, ir::Type(kernel_.type_of(result))));
      }
    }
  }

  struct Place {
    Value step;  // in scan order
    Value row;   // that comes before this step's total
  };

  Place place_of_iteration(Builder& builder) const {
    Value chain = builder.integer(0);
    for (int i = 0; i < std::ssize(parallel_.operands); ++i) {
      if (i == *scan_.across) continue;
      chain = builder.apply(ScalarOp::Add, {builder.apply(ScalarOp::Mul, {chain, ir::ParallelOp(parallel_).count(i)}),
                                            body_.parameters[i]});
    }
    Value step = body_.parameters[*scan_.across];
    if (scan_.reverse)
      step = builder.apply(ScalarOp::Sub, {builder.apply(ScalarOp::Sub, {steps_, builder.integer(1)}), step});
    return {step, builder.apply(ScalarOp::Add, {builder.apply(ScalarOp::Mul, {chain, rows_in_chain_}), step})};
  }

  Values flagged_inputs(Builder& builder) const {
    const ir::Shape shape = builder.type_of(inputs_[0]).shape;
    ir::Shape along(shape.size(), 1);
    along[scan_.axis] = shape[scan_.axis];
    const Value positions = builder.convert(builder.iota(shape[scan_.axis]), DType::I64);
    const Value live = builder.apply(ScalarOp::Lt, {positions, ir::FoldOp(scan_op_).live()});
    return joined({builder.broadcast(builder.reshape(live, along), shape)}, inputs_);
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

  void store_totals(Builder& builder, const Values& rows, const Values& tiles) const {
    for (std::size_t i = 0; i < totals_.size(); ++i) store_rows(builder, totals_[i], rows, tiles[i]);
  }

  void add_totals_block() {
    Region region{body_.parameters, {body_.ops.begin(), body_.ops.begin() + static_cast<std::ptrdiff_t>(cut_)}, {}};
    Builder builder(kernel_, region, scan_op_.position);
    const Place place = place_of_iteration(builder);
    for (std::size_t i = 0; i < cut_; ++i) {
      for (const Value result : body_.ops[i].results) {
        if (saved_.contains(result)) store_rows(builder, saved_.at(result), {place.row}, result);
      }
    }
    const Values total = builder.add(ir::Reduce{scan_.axis}, flagged_inputs(builder), total_types(),
                                     {flagged_combiner(kernel_, scan_op_, scan_.reverse)});
    store_totals(builder, {builder.apply(ScalarOp::Add, {place.row, builder.integer(1)})}, total);

    Region at_start;
    Builder starter(kernel_, at_start, scan_op_.position);
    Values init = blank_total(starter);
    if (scan_.has_init) {
      init[0] = starter.broadcast(starter.literal(DType::Bool, 1), totals_[0].tile.shape);
      std::copy_n(scan_op_.operands.begin() + std::ssize(inputs_), inputs_.size(), init.begin() + 1);
    }
    store_totals(starter, {place.row}, init);
    builder.add(ir::If{}, {builder.apply(ScalarOp::Eq, {place.step, builder.integer(0)})}, {}, {at_start, Region{}});
    host_.add(ir::Parallel{}, parallel_.operands, {}, {host_.clone(region)});
  }

  // Scans each chain's rows in place, so that row s becomes everything before step s.
  void add_chain_block() {
    const int count = static_cast<int>(std::max<std::int64_t>(kTotalsInOneStep / totals_[0].tile.elements(), 1));
    Region region;
    Builder builder(kernel_, region, scan_op_.position);
    const Value first_row = builder.apply(ScalarOp::Mul, {builder.parameter({DType::I64, {}}), rows_in_chain_});
    const Value limit = builder.apply(ScalarOp::Add, {first_row, steps_});

    Region loop;
    Builder inner(kernel_, loop, scan_op_.position);
    const Value done = inner.apply(ScalarOp::Mul, {inner.parameter({DType::I64, {}}), inner.integer(count)});
    const Values rows = {inner.apply(ScalarOp::Add, {first_row, done}), limit};
    Values tiles;
    Values before;
    for (const TileTable& table : totals_) {
      before.push_back(inner.parameter(table.tile));
      tiles.push_back(load_rows(inner, table, rows, count));
    }
    tiles = inner.add(ir::Scan{.has_init = true}, joined(tiles, before), types_of(kernel_, tiles),
                      {flagged_combiner(kernel_, scan_op_, false)});
    store_totals(inner, rows, tiles);
    for (const Value tile : tiles) {
      ir::Shape last = inner.type_of(tile).shape;
      std::vector<int> offsets(last.size());
      offsets[0] = std::exchange(last[0], 1) - 1;
      loop.yields.push_back(inner.reshape(inner.slice(tile, offsets, last), totals_[0].tile.shape));
    }
    const Value trips = builder.apply(ScalarOp::CeilDiv, {steps_, builder.integer(count)});
    builder.add(ir::For{}, joined({trips}, blank_total(builder)), total_types(), {loop});
    host_.add(ir::Parallel{}, {chains_}, {}, {region});
  }

  Op rest_of_block() {
    Region region{body_.parameters, {}, {}};
    Builder builder(kernel_, region, scan_op_.position);
    const Place place = place_of_iteration(builder);
    for (std::size_t i = 0; i < cut_; ++i) {
      if (repeated_[i]) region.ops.push_back(body_.ops[i]);
      for (const Value result : body_.ops[i].results) {
        if (!saved_.contains(result)) continue;
        load_rows(builder, saved_.at(result), {place.row});
        region.ops.back().results = {result};
      }
    }
    const Values inputs = flagged_inputs(builder);
    Values operands = inputs;
    for (const TileTable& table : totals_) operands.push_back(load_rows(builder, table, {place.row}));
    const ir::Scan within_tile{scan_.axis, scan_.reverse, scan_.exclusive, true, std::nullopt};
    builder.add(within_tile, operands, types_of(kernel_, inputs), {flagged_combiner(kernel_, scan_op_, false)});
    std::ranges::copy(scan_op_.results, region.ops.back().results.begin() + 1);
    region.ops.insert(region.ops.end(), body_.ops.begin() + static_cast<std::ptrdiff_t>(cut_) + 1, body_.ops.end());
    return {ir::Parallel{}, parallel_.operands, {}, {std::move(region)}, parallel_.position};
  }

  Builder& host_;
  ir::Kernel& kernel_;
  const Op parallel_;
  const Region& body_;
  const std::size_t cut_;  // the position of the scan in the body
  const Op& scan_op_;
  const ir::Scan& scan_;
  const Value steps_;
  const Values inputs_;
  Value chains_{};
  Value rows_in_chain_{};
  Value rows_{};
  std::vector<TileTable> totals_;  // the flag first
  std::vector<bool> repeated_;     // by op before the scan
  std::unordered_map<Value, TileTable> saved_;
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
      while (chosen[index] && std::ranges::any_of(op.body().ops, ir::is_across)) {
        op = Splitter(host, std::move(op)).split();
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
