// Reductions and scans. With the lanes along another axis each lane folds its own row, a step at a time. With the lanes
// along the folded axis each vector is folded by shuffles, and joined to what came before.

#include <algorithm>

#include "compiler/cpu/emit/combiner.h"
#include "compiler/cpu/emit/emit.h"
#include "compiler/cpu/plan/op_facts.h"
#include "compiler/ir/operands.h"
#include "runtime/abi/cpu_abi.h"

namespace kiln::cpu {
namespace {

using Views = std::vector<View>;

Vecs read(const Views& views, const Point& point) {
  Vecs element;
  for (const View& view : views) element.push_back(view.read(point));
  return element;
}

// Leaves out a view with no address.
void write(const Views& views, const Point& point, const Vecs& element) {
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].address.exists()) views[i].write(point, element[i]);
  }
}

class Fold {
 public:
  Fold(Frame& frame, const ir::Op& op)
      : frame(frame),
        builder(frame.builder),
        op(op),
        combiner(frame, op),
        axis(ir::FoldOp(op).axis()),
        extent(frame.type_of(op.source()).shape[axis]),
        lane_axis(frame.plan[op.source()].walk_axis) {}

  Frame& frame;
  Builder& builder;
  const ir::Op& op;
  const Combiner combiner;
  const int axis;
  const int extent;
  const int lane_axis;

  bool along_lanes() const { return lane_axis == axis; }

  // Several vectors at once hide the latency of the combiner.
  int width_for(int positions) const {
    int weight = combiner.weight();
    for (const ir::Value input : ir::FoldOp(op).inputs()) weight += frame.plan[input].weight();
    const auto is_used = [&](ir::Value result) { return !frame.plan.defs.users(result).empty(); };
    return frame.width_for(positions, weight, std::ranges::count_if(op.results, is_used) == 1 ? 4 : 2);
  }

  // Visits position 0 of every row along the folded axis, several rows at a time if the lanes lie across them.
  void for_each_row(const std::function<void(const Point&)>& visit) const {
    Domain rows = frame.domain_of(op.source());
    rows[axis] = {};
    const int across = along_lanes() ? kNoAxis : lane_axis;
    for_each_point(builder, rows, across, across == kNoAxis ? 1 : width_for(rows[across].extent), visit);
  }

  Point piece_of(const Point& row, const Vec& start, int count) const {
    return along_lanes() ? row.along(axis, start, count) : row.with(axis, start);
  }

  Views result_homes() const {
    Views homes;
    for (const ir::Value result : op.results)
      homes.push_back(frame.plan.defs.users(result).empty() ? View{} : frame.home_of(result));
    return homes;
  }

  void bind_results(const Views& homes) const {
    for (std::size_t i = 0; i < homes.size(); ++i) {
      if (homes[i].address.exists()) frame.bind(op.results[i], homes[i]);
    }
  }

  Vecs reduce_row(const Point& row) const {
    if (along_lanes() && combiner.is_monoid()) return reduce_in_any_order(row);
    const auto step = [&](const Vec& start, int count, const Vecs& total) {
      Vecs element = frame.read(ir::FoldOp(op).inputs(), piece_of(row, start, count));
      if (along_lanes()) element = combiner.reduce_lanes(element);
      return combiner.where(combiner.is_monoid() ? builder.truth(true) : start > 0, total, element);
    };
    return fold_pieces(builder, extent, along_lanes() ? frame.plan.lanes : 1, false, combiner.blank(row.lanes), step);
  }

  // If `live` exists, the scan is reversed, and the positions from it on are left out.
  void scan_row(const Point& row, const Views& results, const ir::Scan& scan, const Vec& live) const {
    // Half vectors are scanned where they are cheaper, four to a step so that the loop and its prefetches stay few.
    const bool by_halves = along_lanes() && builder.machine().splits_vectors() && combiner.is_monoid();
    const int width = along_lanes() ? std::min(frame.plan.lanes / (by_halves ? 2 : 1), extent) : 1;
    const int carry_lanes = along_lanes() ? width : row.lanes;
    Vecs first = combiner.blank(carry_lanes);
    if (scan.has_init) {
      first = each_of(frame.read(ir::FoldOp(op).inits(), row.without(axis)),
                      [&](const Vec& x) { return splat(x, carry_lanes); });
    }
    const auto scan_vector = [&](const Vec& start, int count, const Vecs& element, const Vecs& carry) {
      Vec started = scan.reverse ? start + count < (live.exists() ? live : builder.integer(extent)) : start > 0;
      if (scan.has_init || (combiner.is_monoid() && !live.exists())) started = builder.truth(true);
      const Point point = piece_of(row, start, count);
      if (!along_lanes()) {
        Vecs next = combiner.where(started, carry, element);
        write(results, point, scan.exclusive ? carry : next);
        return next;
      }
      const Vecs local = combiner.scan_lanes(element, scan.reverse, live.exists() ? live - start : live);
      const Vecs before = count == width ? carry : spread(carry, 0, count);
      const Vecs inclusive = combiner.where(started, before, local);
      write(results, point, scan.exclusive ? shift_in(before, inclusive, scan.reverse) : inclusive);
      return combiner.where(started, carry, spread(local, scan.reverse ? 0 : count - 1, width));
    };
    const int step = by_halves ? 4 * width : width;
    fold_pieces(builder, extent, step, scan.reverse, first, [&](const Vec& start, int count, Vecs carry) {
      const Vecs piece = frame.read(ir::FoldOp(op).inputs(), piece_of(row, start, count));
      if (count <= width) return scan_vector(start, count, piece, carry);
      const int vectors = (count + width - 1) / width;
      for (int i = 0; i < vectors; ++i) {
        const int skipped = width * (scan.reverse ? vectors - 1 - i : i);
        const int lanes = std::min(width, count - skipped);
        const auto part = [&](const Vec& x) { return shuffle(x, lanes, [&](int lane) { return skipped + lane; }); };
        carry = scan_vector(start + skipped, lanes, each_of(piece, part), carry);
      }
      return carry;
    });
  }

 private:
  Vecs reduce_in_any_order(const Point& row) const {
    const int width = width_for(extent - extent % frame.plan.lanes);
    const int whole = extent / width;
    const auto read_piece = [&](const Vec& start, int count) {
      return frame.read(ir::FoldOp(op).inputs(), row.along(axis, start, count));
    };
    if (whole == 0) return combiner.reduce_lanes(read_piece(builder.integer(0), extent));
    Vecs total = combiner.reduce_lanes(builder.loop(
        builder.integer(whole), combiner.blank(width),
        [&](const Vec& piece, const Vecs& sums) { return combiner(sums, read_piece(piece * width, width)); }));
    if (extent % width == 0) return total;
    return combiner(total, combiner.reduce_lanes(read_piece(builder.integer(whole * width), extent % width)));
  }

  // Moves the lanes one place on in scan order, with one of `first` in the place that is left.
  static Vecs shift_in(const Vecs& first, Vecs x, bool reverse) {
    for (std::size_t i = 0; i < x.size(); ++i) {
      const int lanes = x[i].lanes;
      x[i] = shuffle(x[i], first[i], lanes, [&](int lane) {
        return reverse ? lane + 1 : lane == 0 ? lanes : lane - 1;
      });
    }
    return x;
  }
};

// An `across` scan first scans its own tile. Then it waits for the total of the tiles before it, hands on its own, and
// leaves joining the two to whoever reads the result. The sums are grouped the same way whichever threads take part.
class AcrossScan : Fold {
 public:
  AcrossScan(Frame& frame, const ir::Op& op)
      : Fold(frame, op), scan_(*op.as<ir::Scan>()), live_(lesser(frame.scalar(ir::FoldOp(op).live()), extent)) {}

  void emit() {
    allocate();
    const ir::Scan alone{.axis = axis, .reverse = scan_.reverse};
    for_each_row([&](const Point& row) {
      scan_row(row, local_, alone, scan_.reverse ? live_ : Vec{});
      if (!scan_.reverse) extend_past_live(row);
    });
    relay();
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      frame.bind(op.results[i], [self = *this, i](const Point& point) { return self.result_at(point)[i]; });
    }
  }

 private:
  ir::Type total_type(std::size_t i) const {
    ir::Type type = frame.type_of(op.results[i]);
    type.shape[axis] = 1;
    return type;
  }

  void allocate() {
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      // An exclusive scan reads one position outside the tile, and ignores it.
      ir::Type type = frame.type_of(op.results[i]);
      type.shape[axis] += scan_.exclusive ? 1 : 0;
      View& local = local_.emplace_back(frame.memory.allocate(type, lane_axis));
      if (scan_.exclusive && !scan_.reverse) local.address = offset(local.address, local.strides[axis], type.dtype);
      before_.push_back(frame.memory.allocate(total_type(i), lane_axis));
    }
  }

  void extend_past_live(const Point& row) const {
    const Vecs last = read(local_, row.with(axis, live_ - 1));
    builder.loop(extent - live_, [&](const Vec& i) { write(local_, row.with(axis, live_ + i), last); });
  }

  // A count of the steps done and then their total: in the workspace if the chain is relayed, else the thread's own.
  std::pair<Vec, Views> find_baton() {
    WorkingMemory sizing(frame.services);
    lay_out_baton(sizing);
    const std::int64_t bytes = sizing.most_used();
    Formula& formula = frame.host.launch_plan.formula;
    const Expr all_bytes = formula.apply(ScalarOp::Mul, frame.chain.relayed_chains, formula.integer(bytes));
    const Expr address = frame.host.reserve_workspace(all_bytes);
    frame.host.launch_plan.steps.emplace_back(ClearStep{address, all_bytes});
    const Vec shared = builder.to_address(frame.argument(address) + frame.chain.number * bytes);
    WorkingMemory baton(select(frame.chain.relayed, shared, frame.memory.allocate_for_good(bytes)));
    return lay_out_baton(baton);
  }

  std::pair<Vec, Views> lay_out_baton(WorkingMemory& memory) const {
    std::pair<Vec, Views> baton{memory.allocate(sizeof(std::int64_t)), {}};
    for (std::size_t i = 0; i < op.results.size(); ++i)
      baton.second.push_back(memory.allocate(total_type(i), lane_axis));
    return baton;
  }

  Vec has_before() const {
    return scan_.has_init || (combiner.is_monoid() && !scan_.reverse) ? builder.truth(true) : frame.chain.step > 0;
  }

  void relay() {
    const std::pair<Vec, Views> baton = find_baton();
    const Vec step = frame.chain.step;
    builder.when(frame.chain.relayed & (step > 0),
                 [&] { builder.call_service(offsetof(Services, await), {baton.first, step}); });
    for_each_row([&](const Point& row) {
      const Vecs first =
          scan_.has_init ? frame.read(ir::FoldOp(op).inits(), row.without(axis)) : combiner.blank(row.lanes);
      const Vecs before = select(step > 0, read(baton.second, row), first);
      const Vecs own = read(local_, row.with(axis, builder.integer(scan_.reverse ? 0 : extent - 1)));
      write(before_, row, before);
      write(baton.second, row, combiner.where(has_before(), before, own));
    });
    store_releasing(baton.first, step + 1);
  }

  Vecs result_at(const Point& point) const {
    const Point row =
        point.axis == axis ? point.along(axis, builder.integer(0), 1) : point.with(axis, builder.integer(0));
    const Vecs before = each_of(read(before_, row), [&](const Vec& x) { return splat(x, point.lanes); });
    const Vec source = point.index[axis] + (!scan_.exclusive ? 0 : scan_.reverse ? 1 : -1);
    Vec has_own = builder.truth(true);
    if (scan_.exclusive || scan_.reverse) {
      const Vec lanes = builder.constant_lanes(DType::I32, point.axis == axis ? point.lanes : 1, std::identity());
      const Vec positions = cast(source, DType::I32) + lanes;
      has_own = scan_.reverse ? positions < cast(live_, DType::I32) : positions >= 0;
    }
    const Vecs own = read(local_, point.with(axis, source));
    return select(has_before(), select(has_own, combiner(before, own), before), own);
  }

  const ir::Scan& scan_;
  Vec live_;
  Views local_;   // the inclusive scan of this tile alone
  Views before_;  // the init and the earlier tiles, together
};

}  // namespace

void emit_reduce(Frame& frame, const ir::Op& op) {
  const Fold fold(frame, op);
  const Views homes = fold.result_homes();
  fold.for_each_row([&](const Point& row) { write(homes, row.without(fold.axis), fold.reduce_row(row)); });
  fold.bind_results(homes);
}

void emit_scan(Frame& frame, const ir::Op& op) {
  if (is_across(op)) return AcrossScan(frame, op).emit();
  const Fold fold(frame, op);
  const Views homes = fold.result_homes();
  fold.for_each_row([&](const Point& row) { fold.scan_row(row, homes, *op.as<ir::Scan>(), {}); });
  fold.bind_results(homes);
}

}  // namespace kiln::cpu
