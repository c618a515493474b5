#include <algorithm>

#include "compiler/cpu/plan/op_facts.h"
#include "compiler/cpu/plan/plan.h"
#include "compiler/ir/operands.h"

namespace kiln::cpu {
namespace {

// Disjoint sets of axes.
class Grouping {
 public:
  explicit Grouping(Plan& plan) : plan_(plan) {
    for (std::size_t value = 0; value < plan.tiles.size(); ++value) {
      for (int axis = 0; axis < plan.kernel.types[value].rank(); ++axis) {
        plan.tiles[value].dimensions.push_back(parents_.emplace_back(static_cast<int>(parents_.size())));
      }
    }
  }

  void visit(const ir::Op& op) {
    if (const auto axes = renamed_axes(plan_.kernel, op)) {
      for (int axis = 0; axis < std::ssize(*axes); ++axis) join(op.result(), axis, op.source(), (*axes)[axis]);
    } else if (op.is<ir::Elementwise>() || op.is<ir::Insert>() || op.access() != nullptr) {
      for (const ir::Value operand : op.operands) join(op.access() ? ir::AccessOp(op).tile() : op.result(), operand);
    } else if (op.is<ir::Gather>()) {
      join(op.result(), ir::GatherOp(op).positions());
    } else if (op.is<ir::Dot>()) {
      visit_dot(op);
    } else if (op.is<ir::Reduce>() || op.is<ir::Scan>()) {
      visit_fold(op);
    } else if (op.is<ir::For>() || op.is<ir::If>()) {
      visit_control(op);
    }
  }

  void finish() {
    for (TilePlan& tile : plan_.tiles) {
      for (int& dimension : tile.dimensions) dimension = root(dimension);
    }
    plan_.limits.resize(parents_.size());
  }

 private:
  int root(int axis) {
    while (parents_[axis] != axis) axis = parents_[axis] = parents_[parents_[axis]];
    return axis;
  }

  // Axes of different extents are never in step.
  void join(ir::Value a, int a_axis, ir::Value b, int b_axis) {
    if (b_axis == kNoAxis || plan_.shape_of(a)[a_axis] != plan_.shape_of(b)[b_axis]) return;
    const int joined = root(plan_[b].dimensions[b_axis]);
    parents_[root(plan_[a].dimensions[a_axis])] = joined;
  }

  void join(ir::Value a, ir::Value b) {
    for (int axis = 0; axis < std::ssize(plan_.shape_of(b)); ++axis) join(a, axis, b, axis);
  }

  void join_without(ir::Value whole, int dropped, ir::Value rest) {
    for (int axis = 0; axis < std::ssize(plan_.shape_of(whole)); ++axis) {
      join(whole, axis, rest, axis_without(axis, dropped));
    }
  }

  void visit_dot(const ir::Op& op) {
    const int last = plan_.kernel.type_of(op.result()).rank() - 1;
    join(op.result(), ir::DotOp(op).accumulator());
    for (int axis = 0; axis <= last; ++axis) {
      if (axis != last) join(op.result(), axis, ir::DotOp(op).a(), axis);
      if (axis != last - 1) join(op.result(), axis, ir::DotOp(op).b(), axis);
    }
  }

  void visit_fold(const ir::Op& op) {
    const ir::Value first = op.source();
    for (const ir::Value input : ir::FoldOp(op).inputs()) join(first, input);
    for (const ir::Value init : ir::FoldOp(op).inits()) join_without(first, ir::FoldOp(op).axis(), init);
    for (const ir::Value result : op.results) {
      op.is<ir::Scan>() ? join(first, result) : join_without(first, ir::FoldOp(op).axis(), result);
    }
  }

  void visit_control(const ir::Op& op) {
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      for (const ir::Region& region : op.regions) join(op.results[i], region.yields[i]);
      if (!op.is<ir::For>()) continue;
      join(op.results[i], ir::LoopOp(op).init(i));
      join(op.results[i], ir::LoopOp(op).carried(i));
    }
  }

  Plan& plan_;
  std::vector<int> parents_;
};

// A dimension may be cut short if no op mixes its positions and only stores, with known spans, let them out.
class LimitFinder {
 public:
  explicit LimitFinder(Plan& plan) : plan_(plan), whole_(plan.limits.size()), early_(plan.tiles.size()) {}

  void run() {
    for (const ir::Op& op : plan_.kernel.body.ops) {
      for (const ir::Value result : op.results) early_[ir::index_of(result)] = true;
      if (!op.is<ir::Parallel>()) continue;
      find_early_scalars(op.body());
      ir::walk(op.body(), [&](const ir::Op& inner) { visit(inner); });
    }
    for (std::size_t dimension = 0; dimension < whole_.size(); ++dimension) {
      if (whole_[dimension]) plan_.limits[dimension].clear();
    }
  }

 private:
  bool is_early(ir::Value value) const { return early_[ir::index_of(value)]; }

  // Those that can be worked out as soon as an iteration starts.
  void find_early_scalars(const ir::Region& parallel) {
    for (const ir::Value index : parallel.parameters) early_[ir::index_of(index)] = true;
    for (const ir::Op& op : parallel.ops) {
      if (!op.is<ir::Literal>() && !op.is<ir::Elementwise>()) continue;
      early_[ir::index_of(op.result())] = std::ranges::all_of(op.operands, [&](ir::Value x) { return is_early(x); });
    }
  }

  void keep_whole(ir::Value tile, int axis) { whole_[plan_[tile].dimensions[axis]] = true; }

  void keep_whole(ir::Value tile) {
    for (const int dimension : plan_[tile].dimensions) whole_[dimension] = true;
  }

  void keep_unequal_axes_whole(ir::Value a, ir::Value b) {
    for (int axis = 0; axis < std::ssize(plan_.shape_of(a)); ++axis) {
      if (plan_.shape_of(a)[axis] == plan_.shape_of(b)[axis]) continue;
      keep_whole(a, axis);
      keep_whole(b, axis);
    }
  }

  void visit(const ir::Op& op) {
    if (op.is<ir::Store>() || op.is<ir::Atomic>()) {
      visit_store(op);
    } else if (op.is<ir::Reduce>() || op.is<ir::Scan>()) {
      is_across(op) ? keep_whole(op.source()) : keep_whole(op.source(), ir::FoldOp(op).axis());
    } else if (op.is<ir::Dot>()) {
      const int last = plan_.kernel.type_of(op.result()).rank() - 1;
      keep_whole(ir::DotOp(op).a(), last);
      keep_whole(ir::DotOp(op).b(), last - 1);
    } else if (op.is<ir::Slice>() || op.is<ir::Insert>()) {
      keep_unequal_axes_whole(op.result(), op.operands.back());
    } else if (is_row_major_copy(plan_.kernel, op)) {
      keep_whole(op.source());
      keep_whole(op.result());
    } else if (op.is<ir::Print>() || op.is<ir::Assert>() || op.is<ir::Gather>()) {
      for (const ir::Value operand : op.operands) keep_whole(operand);
    }
  }

  void visit_store(const ir::Op& op) {
    const std::vector<ir::Subscript>& subscripts = op.access()->subscripts;
    const std::vector<int>& dimensions = plan_[ir::AccessOp(op).value()].dimensions;
    for (int axis = 0; axis < std::ssize(dimensions); ++axis) {
      const auto span = std::ranges::find_if(subscripts, [&](const ir::Subscript& subscript) {
        return subscript.kind == ir::Subscript::Kind::Span && subscript.tile_axis == axis &&
               is_early(ir::AccessOp(op).index(subscript)) && is_early(ir::AccessOp(op).limit(subscript));
      });
      if (span == subscripts.end() || plan_.shape_of(ir::AccessOp(op).value())[axis] <= plan_.lanes) {
        whole_[dimensions[axis]] = true;
      } else {
        plan_.limits[dimensions[axis]].push_back({&op, static_cast<int>(span - subscripts.begin())});
      }
    }
  }

  Plan& plan_;
  std::vector<bool> whole_;  // by dimension
  std::vector<bool> early_;  // by value
};

}  // namespace

void find_dimensions(Plan& plan) {
  Grouping grouping(plan);
  ir::walk(plan.kernel.body, [&](const ir::Op& op) { grouping.visit(op); });
  grouping.finish();
}

void find_limits(Plan& plan) { LimitFinder(plan).run(); }

}  // namespace kiln::cpu
