// A tensor is cheapest to read along its contiguous axis, but a scan or a reduction is cheapest with its lanes along
// another. Each op charges the dimensions that would suit it badly, in instructions, and the least charged wins.

#include <algorithm>
#include <bit>

#include "compiler/analysis/combiner.h"
#include "compiler/cpu/plan/op_facts.h"
#include "compiler/cpu/plan/plan.h"
#include "compiler/ir/operands.h"

namespace kiln::cpu {
namespace {

constexpr double kTransposeCost = 1;  // for each element
constexpr double kLikelyTrips = 16;

class Charges {
 public:
  explicit Charges(const Plan& plan) : plan_(plan), by_dimension_(plan.limits.size()) { visit(plan.kernel.body, 1); }

  int cheapest_axis(ir::Value tile) const {
    const auto charge = [&](int axis) { return by_dimension_[plan_[tile].dimensions[axis]]; };
    int best = kNoAxis;
    for (int axis = 0; axis < std::ssize(plan_.shape_of(tile)); ++axis) {
      if (plan_.shape_of(tile)[axis] > 1 && (best == kNoAxis || charge(axis) <= charge(best))) best = axis;
    }
    return best;
  }

 private:
  void charge(ir::Value tile, int axis, double each_element) {
    const auto elements = static_cast<double>(plan_.kernel.type_of(tile).elements());
    by_dimension_[plan_[tile].dimensions[axis]] += each_element * elements;
  }

  void charge_idle_lanes(ir::Value tile, double each_vector) {
    const ir::Shape& shape = plan_.shape_of(tile);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const int idle = (plan_.lanes - shape[axis] % plan_.lanes) % plan_.lanes;
      charge(tile, axis, each_vector * idle / plan_.lanes / shape[axis]);
    }
  }

  void visit(const ir::Region& region, double times) {
    for (const ir::Op& op : region.ops) {
      if (const auto* elementwise = op.as<ir::Elementwise>()) {
        charge_idle_lanes(op.result(), times * weight_of(elementwise->op));
      } else if (op.access() != nullptr) {
        charge_transposes(ir::AccessOp(op).tile(), contiguous_axis(plan_, op), times);
      } else if (is_row_major_copy(plan_.kernel, op)) {
        charge_transposes(op.result(), last_long_axis(plan_.shape_of(op.result())), times);
      } else if (op.is<ir::Reduce>() || op.is<ir::Scan>()) {
        visit_fold(op, times);
      } else if (op.is<ir::Dot>()) {
        const double products = times * plan_.shape_of(ir::DotOp(op).a()).back();
        charge_idle_lanes(op.result(), products);
        if (plan_.shape_of(op.result()).size() == 3) charge(op.result(), 0, products);
      } else {
        for (const ir::Region& inner : op.regions) visit(inner, op.is<ir::For>() ? times * kLikelyTrips : times);
      }
    }
  }

  void charge_transposes(ir::Value tile, int contiguous, double times) {
    if (contiguous == kNoAxis) return;
    for (int axis = 0; axis < std::ssize(plan_.shape_of(tile)); ++axis) {
      if (axis != contiguous) charge(tile, axis, times * kTransposeCost);
    }
  }

  void visit_fold(const ir::Op& op, double times) {
    const ir::Value input = op.source();
    const int axis = ir::FoldOp(op).axis();
    const int weight = weight_of(ir::FoldOp(op).combiner());
    charge_idle_lanes(input, times * weight);
    const double tree = std::countr_zero(static_cast<unsigned>(plan_.lanes)) * (weight + 2.0 * std::ssize(op.results));
    const bool one_tree_a_row = op.is<ir::Reduce>() && identity_of(plan_.kernel, ir::FoldOp(op).combiner());
    charge(input, axis, times * tree / (one_tree_a_row ? plan_.shape_of(input)[axis] : plan_.lanes));
  }

  const Plan& plan_;
  std::vector<double> by_dimension_;
};

int lane_axis_of(const Plan& plan, const ir::Op& op) {
  int axis = kNoAxis;
  if (const auto axes = renamed_axes(plan.kernel, op)) {
    const int source = plan[op.source()].lane_axis;
    const auto found = std::ranges::find(*axes, source);
    if (source != kNoAxis && found != axes->end()) axis = static_cast<int>(found - axes->begin());
  } else if (op.is<ir::Reshape>()) {
    axis = last_long_axis(plan.shape_of(op.result()));
  } else if (op.is<ir::Load>()) {
    axis = staged_axis(plan, op);
  }
  return axis != kNoAxis && plan.shape_of(op.result())[axis] > 1 ? axis : plan[op.result()].walk_axis;
}

}  // namespace

void choose_lanes(Plan& plan) {
  const Charges charges(plan);
  for (std::size_t i = 0; i < plan.tiles.size(); ++i) {
    plan.tiles[i].walk_axis = plan.tiles[i].lane_axis = charges.cheapest_axis(static_cast<ir::Value>(i));
  }
  ir::walk(plan.kernel.body, [&](const ir::Op& op) {
    if (op.results.size() == 1) plan[op.result()].lane_axis = lane_axis_of(plan, op);
  });
}

}  // namespace kiln::cpu
