// Tile scheduling: which block runs which iteration of the `parallel`, in what order. It replaces the `parallel` by one
// of these, and sizes the grid to match:
//
//     one tile a block      %t = the block's index;           if %t < tiles { indices of %t; body }
//     packed                %t = the warp's or the thread's;  if %t < tiles { indices of %t; body }
//     decoupled look-back   %t = ticket;                      if %t < tiles { indices of %t; body }
//     persistent            strided_for %t = the block's index, by the size of the grid { indices of %t; body }
//
// The indices walk the last two dimensions in bands of `group` rows (grouped ordering, or a tile swizzle), so that
// blocks that run together meet in L2. A cluster takes neighbouring tiles.

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/gpu/block_ir/passes/passes.h"
#include "compiler/gpu/block_ir/passes/slices.h"
#include "compiler/gpu/lower/emit/look_back.h"
#include "runtime/support/fail.h"

namespace kiln::gpu::block {
namespace {

using enum ScalarOp;
using enum DType;
using Values = std::vector<Value>;

constexpr std::int64_t kMaxIterations = 2'000'000'000;
constexpr Range kBlockRange{0, kMaxIterations + kMaxGridWidth};  // with the blocks that find no iteration left

bool is_across(const Op& op) { return op.is<Scan>() && op.as<Scan>()->across; }

// Whether a loop of products has a count that depends on `index`, as under a causal mask. If it depends on the index of
// a loop around it too, the author has shared out the work.
bool has_uneven_loop(const ir::Op& parallel, Value index) {
  std::unordered_set<Value> by_tile = {index};
  std::unordered_set<Value> by_trip;
  bool found = false;
  ir::walk(parallel.body(), [&](const ir::Op& op) {
    for (std::unordered_set<Value>* varying : {&by_tile, &by_trip}) {
      if (std::ranges::any_of(op.operands, [&](Value value) { return varying->contains(value); }))
        varying->insert(op.results.begin(), op.results.end());
    }
    if (!op.is<ir::For>()) return;
    const ir::LoopOp loop(op);
    by_trip.insert(loop.index());
    found = found || (by_tile.contains(loop.count()) && !by_trip.contains(loop.count()) &&
                      std::ranges::any_of(op.body().ops, &ir::Op::is<ir::Dot>));
  });
  return found;
}

// One of the last two.
std::optional<int> uneven_dimension(const ir::Op& parallel) {
  const int rank = ir::ParallelOp(parallel).rank();
  for (int dimension = rank - 1; dimension >= std::max(rank - 2, 0); --dimension) {
    if (has_uneven_loop(parallel, ir::ParallelOp(parallel).index(dimension))) return dimension;
  }
  return std::nullopt;
}

// Whether the tiles of a chain lie above one another in memory, and not end to end.
bool scans_down_columns(const Function& function, const Op& scan, const Region& body) {
  return std::ranges::any_of(body.ops, [&](const Op& op) {
    const auto* load = op.as<Load>();
    return load != nullptr && load->tile.shape == function[scan.source()].type.shape &&
           load->contiguous_axis.value_or(scan.as<Scan>()->axis) != scan.as<Scan>()->axis;
  });
}

class TileScheduler {
 public:
  TileScheduler(Function& function, const Plan& plan)
      : function_(function),
        plan_(plan),
        host_(function.host),
        formula_(host_.formula()),
        cluster_(function.launch.cluster),
        is_persistent_(plan.has_producer()) {
    if (is_persistent_) uneven_dimension_ = uneven_dimension(*plan.parallel);
  }

  void run() {
    size_grid();
    const Expr before_tables = host_.launch_plan.workspace_bytes;
    expand(function_.body);
    if (plan_.looks_back()) {
      const Expr tables = formula_.apply(Add, formula_.input({Input::Kind::Workspace}), before_tables);
      host_.launch_plan.steps.emplace_back(
          ClearStep{tables, formula_.apply(Sub, host_.launch_plan.workspace_bytes, before_tables)});
    }
    // A block must outlive its partners' arrivals at its mbarriers.
    if (cluster_ > 1)
      Builder(function_, function_.body, plan_.parallel->position).add(Barrier{inst::Barrier::Scope::Cluster});
    // A persistent block waits for each tile's indices, so it divides without a branch. Elsewhere ptxas would then keep
    // more indices in registers through the main loop.
    function_.divides_without_branches = is_persistent_;
  }

 private:
  void size_grid() {
    LaunchStep& launch = function_.launch;
    const Expr cluster = formula_.integer(cluster_);
    for (const Value count : plan_.parallel->operands) counts_.push_back(host_.values.at(count));
    guarded_product(
        host_.launch_plan, counts_, kMaxIterations,
        fmt::format(
            "the `parallel` at line {} has more than {} iterations, the most that a GPU can run; use larger tiles",
            plan_.parallel->position.line, kMaxIterations));
    if (const std::optional<int> along = plan_.cluster_dimension)
      counts_[*along] = formula_.apply(CeilDiv, counts_[*along], cluster);
    if (plan_.loops_along_chain())
      counts_[*across_scans(*plan_.parallel)[0]->as<ir::Scan>()->across] = formula_.integer(1);
    tiles_ = formula_.integer(1);
    for (const Expr count : counts_) tiles_ = formula_.apply(Mul, tiles_, count);

    if (!is_persistent_) {
      blocks_ = function_.packed > 1 ? formula_.apply(CeilDiv, tiles_, formula_.integer(function_.packed)) : tiles_;
      launch.grid_x = formula_.apply(Min, blocks_, formula_.integer(kMaxGridWidth));
      launch.grid_y = formula_.apply(CeilDiv, blocks_, formula_.integer(kMaxGridWidth));
      return;
    }
    const Expr processors = formula_.input({Input::Kind::Processors});
    const Expr slots =
        formula_.apply(Div, formula_.apply(Mul, processors, formula_.integer(function_.resident)), cluster);
    Expr shares = tiles_;
    if (uneven_dimension_) {
      pair_bits_ = formula_.apply(ScalarOp::Convert, I64, {formula_.apply(Lt, Bool, {slots, tiles_})});
      shares = formula_.apply(CeilDiv, tiles_, formula_.apply(Add, pair_bits_, formula_.integer(1)));
    }
    // The fewest blocks that need no more waves: the others would only compete for the cache and for power.
    const Expr waves = formula_.apply(CeilDiv, shares, formula_.apply(Max, slots, formula_.integer(1)));
    launch.grid_x = formula_.apply(Mul, formula_.apply(CeilDiv, shares, waves), cluster);
    launch.grid_y = formula_.integer(1);
  }

  void expand(Region& region) {
    for (Op& op : std::exchange(region.ops, {})) {
      Builder b(function_, region, op.position);
      if (op.is<ir::Parallel>()) {
        is_persistent_ ? run_persistently(b, op) : run_one_tile(b, op);
        continue;
      }
      for (Region& role : op.regions) expand(role);
      region.ops.push_back(std::move(op));
    }
  }

  static Value grid(Builder& b, inst::Index::Kind kind) { return b.scalar(GridIndex{kind}, {}); }
  static Value narrow(Builder& b, Expr expr) { return b.convert(I32, b.argument(expr)); }

  void run_persistently(Builder& b, Op& parallel) {
    const Value first = b.apply(Div, grid(b, inst::Index::Kind::BlockX), cluster_);
    const Value step = b.apply(Div, grid(b, inst::Index::Kind::GridX), cluster_);
    if (uneven_dimension_) return run_in_pairs(b, parallel, first, step);
    Region& body = b.add(StridedFor{}, {first, narrow(b, tiles_), step}).regions.emplace_back();
    body.parameters = {function_.new_value({.type = {I32}})};
    Builder inside(function_, body, b.position);
    run_tile(inside, parallel, body.parameters[0]);
  }

  // A block takes two neighbouring tiles at a time, and the uneven dimension is walked from its two ends in turn. So
  // under a causal mask every pair has as much to do.
  void run_in_pairs(Builder& b, Op& parallel, Value block, Value blocks) {
    const Value bits = narrow(b, pair_bits_);
    const Value in_wave = b.apply(Shl, blocks, bits);
    const Value first = b.apply(Shl, block, bits);
    const Value left = b.apply(Max, b.apply(Sub, b.apply(Mod, narrow(b, tiles_), in_wave), first), 0);
    const Value count = b.apply(Add, b.apply(Shl, b.apply(Div, narrow(b, tiles_), in_wave), bits),
                                b.apply(Min, left, b.apply(Add, bits, 1)));
    Region& body = b.add(For{.may_unroll = false}, {count}).regions.emplace_back();
    const Value turn = body.parameters.emplace_back(function_.new_value({.type = {I32}}));
    Builder inside(function_, body, b.position);
    const Value start = inside.apply(Add, inside.apply(Mul, inside.apply(Shr, turn, bits), in_wave), first);
    run_tile(inside, parallel,
             inside.scalar(Assume{kBlockRange}, {inside.apply(Add, start, inside.apply(And, turn, bits))}));
  }

  // 0, count - 1, 1, count - 2 and so on to the middle, and then the same backwards. So an odd count's middle tile is
  // paired with another.
  static Value zigzag(Builder& b, Value tile, Value count) {
    const auto mirrored_if_odd = [&](Value number, Value place) {
      return b.scalar(ir::Elementwise{Select},
                      {b.apply(Eq, b.apply(And, number, 1), 0), place, b.apply(Sub, b.apply(Sub, count, 1), place)});
    };
    const Value step = mirrored_if_odd(b.apply(Div, tile, count), b.apply(Mod, tile, count));
    return mirrored_if_odd(step, b.apply(Shr, step, 1));
  }

  // A builder for what happens only if there is such a tile.
  Builder if_exists(Builder& b, Value tile) { return b.when(b.apply(Lt, tile, narrow(b, tiles_))); }

  // The tile of this warp or thread. A block past the last is held to just past it, so that nothing overflows.
  Value place_in(Builder& b, Value block) const {
    const Value first = b.apply(Mul, b.apply(Min, block, narrow(b, blocks_)), function_.packed);
    const Value member = b.apply(Div, grid(b, inst::Index::Kind::Thread), function_.threads.count());
    return b.scalar(Assume{kBlockRange}, {b.apply(Add, first, member)});
  }

  void run_one_tile(Builder& b, Op& parallel) {
    const Value row_start = b.apply(Mul, grid(b, inst::Index::Kind::BlockY), kMaxGridWidth);
    const Value block = b.scalar(Assume{kBlockRange}, {b.apply(Add, row_start, grid(b, inst::Index::Kind::BlockX))});
    const Value tile = plan_.looks_back()     ? take_ticket(b, parallel, block)
                       : function_.packed > 1 ? place_in(b, block)
                                              : block;
    Builder inside = if_exists(b, tile);
    run_tile(inside, parallel, tile);
  }

  // Hardware starts blocks in any order. By ticket, every tile that one may wait for has started before it.
  Value take_ticket(Builder& b, const Op& parallel, Value block) {
    const Op& scan = *std::ranges::find_if(parallel.body().ops, is_across);
    if (scans_down_columns(function_, scan, parallel.body())) column_dimension_ = scan.as<Scan>()->across;
    const Value ticket = b.scalar(Ticket{}, {b.argument(host_.reserve_workspace(formula_.integer(4)))});
    // Tickets go in nearly the order of the blocks. A tile that is in L2 already spends less time in registers, which
    // is what limits a scan that waits for its chain.
    if (plan_.prefetches.contains(plan_.parallel)) {
      const Value lead =
          b.convert(I32, b.clamp(b.argument(formula_.input({Input::Kind::Processors})), 0, kMaxGridWidth));
      const Value later = b.apply(Add, block, lead);
      Builder inside = if_exists(b, later);
      prefetch_tile(inside, parallel, places_of(inside, later));
    }
    return b.scalar(Assume{kBlockRange}, {b.scalar(Share{}, {ticket})});
  }

  void prefetch_tile(Builder& b, const Op& parallel, const Values& places) {
    Renaming renaming;
    for (int dimension = 0; dimension < std::ssize(places); ++dimension) {
      const Value index = renaming[ir::ParallelOp(parallel).index(dimension)] = function_.new_value({.type = {I64}});
      define_index(b, parallel, dimension, places[dimension], index);
    }
    prefetch_loads(b, parallel.body(), plan_.prefetches.at(plan_.parallel), renaming);
  }

  // By dimension, how many tiles start before this one. The last dimension runs fastest, but for the bands, an uneven
  // dimension and a chain down columns.
  Values places_of(Builder& b, Value tile) const {
    const int rank = static_cast<int>(counts_.size());
    const int group = plan_.schedule.group;
    Values counts;
    for (const Expr count : counts_)
      counts.push_back(b.apply(Max, b.convert(I32, b.apply(Min, b.argument(count), kMaxIterations)), 1));
    Values places(rank);
    int dimension = rank - 1;
    const bool is_banded = group > 1 && rank >= 2 && !plan_.has_across && !uneven_dimension_;
    if (const std::optional<int> uneven = uneven_dimension_) {
      places[*uneven] = zigzag(b, tile, counts[*uneven]);
      tile = b.apply(Div, tile, counts[*uneven]);
    }
    if (is_banded) {
      const Value rows = counts[rank - 2];
      const Value plane = b.scalar(Assume{{1, kMaxIterations}}, {b.apply(Mul, rows, counts[rank - 1])});
      const Value in_plane = rank == 2 ? tile : b.apply(Mod, tile, plane);
      const Value band =
          b.scalar(Assume{{1, kMaxIterations}}, {b.apply(Mul, b.apply(Min, rows, group), counts[rank - 1])});
      const Value first_row = b.apply(Mul, b.apply(Div, in_plane, band), group);
      const Value height = b.clamp(b.apply(Sub, rows, first_row), 1, group);
      const Value in_band = b.apply(Mod, in_plane, band);
      places[rank - 2] = b.apply(Add, first_row, b.apply(Mod, in_band, height));
      places[rank - 1] = b.apply(Div, in_band, height);
      tile = b.apply(Div, tile, plane);
      dimension -= 2;
    }
    const int slowest = column_dimension_.value_or(0);
    for (; dimension >= 0; --dimension) {
      if (dimension == slowest || dimension == uneven_dimension_) continue;
      places[dimension] = b.apply(Mod, tile, counts[dimension]);
      tile = b.apply(Div, tile, counts[dimension]);
    }
    if ((!is_banded || rank > 2) && slowest != uneven_dimension_) places[slowest] = tile;
    return places;
  }

  // The grid is rounded up to whole clusters. A block past the last tile still runs, because its neighbours wait for
  // its share of each multicast, but it must not store. For the cluster's dimension this gives whether it owns a tile.
  std::optional<Value> define_index(Builder& b, const Op& parallel, int dimension, Value place, Value index) const {
    const Value count = ir::ParallelOp(parallel).count(dimension);
    const Value last = b.convert(I32, b.apply(Sub, count, 1));
    std::optional<Value> owns_tile;
    if (dimension == plan_.cluster_dimension) {
      const Value rank_in_cluster = b.apply(Mod, grid(b, inst::Index::Kind::BlockX), cluster_);
      place = b.apply(Add, b.apply(Mul, place, cluster_), rank_in_cluster);
      owns_tile = b.apply(Le, place, last);
      place = b.apply(Min, place, last);
    }
    const auto runs_backwards = [&](const Op& op) {
      return is_across(op) && op.as<Scan>()->across == dimension && op.as<Scan>()->reverse;
    };
    if (std::ranges::any_of(parallel.body().ops, runs_backwards)) place = b.apply(Sub, last, place);
    const Range range{0, std::max<std::int64_t>(host_.range(*function_[count].argument).max, 1) - 1};
    b.add(ir::Elementwise{ScalarOp::Convert}, {b.scalar(Assume{range}, {place})}, {index});
    return owns_tile;
  }

  // Gives the scan its place in its chain, and a table in which the chains publish their totals.
  void link_by_look_back(Builder& b, Op& op, const Values& places) {
    Scan& scan = *op.as<Scan>();
    const int along = *scan.across;
    const Value length = narrow(b, counts_[along]);
    Value chain = b.literal(I32, 0);
    Expr entries = formula_.apply(Mul, counts_[along], formula_.integer(2));
    entries = formula_.apply(Add, entries, formula_.integer(kSpareEntries));
    for (int other = 0; other < std::ssize(counts_); ++other) {
      if (other == along) continue;
      chain = b.apply(Add, b.apply(Mul, chain, narrow(b, counts_[other])), places[other]);
      entries = formula_.apply(Mul, entries, counts_[other]);
    }
    std::vector<DType> types;
    for (const Value result : op.results) types.push_back(function_[result].type.dtype);
    const std::int64_t bytes = entry_bytes(ScanOp(op).totals_layout(function_[op.result()].type.shape), types);
    const Value table = b.argument(host_.reserve_workspace(formula_.apply(Mul, entries, formula_.integer(bytes))));
    scan.chain = Scan::Chain::LookBack;
    op.operands.insert(op.operands.end(), {places[along], chain, length, table});
  }

  void run_tile(Builder& b, Op& parallel, Value tile) {
    const Values places = places_of(b, tile);
    for (int dimension = 0; dimension < std::ssize(places); ++dimension) {
      const std::optional<Value> owns_tile =
          define_index(b, parallel, dimension, places[dimension], ir::ParallelOp(parallel).index(dimension));
      if (!owns_tile) continue;
      ir::walk(parallel.body(), [&](Op& op) {
        if (op.is<Store, BulkStore, ir::Print, Check>()) op.guard = owns_tile;
      });
    }
    for (Op& op : parallel.body().ops) {
      if (is_across(op)) link_by_look_back(b, op, places);
      b.region.ops.push_back(std::move(op));
    }
  }

  Function& function_;
  const Plan& plan_;
  Host& host_;
  Formula& formula_;
  int cluster_;
  bool is_persistent_;
  std::optional<int> column_dimension_;  // It runs slowest, so that blocks that run together cover whole rows.
  std::vector<Expr> counts_;             // by dimension: a cluster, or a chain that is a loop, counts once
  std::optional<int> uneven_dimension_;
  Expr pair_bits_ = 0;  // 1 if uneven tiles go in pairs, which they do unless each has a block
  Expr tiles_ = 0;
  Expr blocks_ = 0;  // unless they are persistent
};

}  // namespace

void schedule_tiles(Function& function, const Plan& plan) { TileScheduler(function, plan).run(); }

}  // namespace kiln::gpu::block
