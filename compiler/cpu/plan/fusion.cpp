// Walks each region backwards, so that every reader of a tile is known before its producer is planned.

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/cpu/plan/op_facts.h"
#include "compiler/cpu/plan/plan.h"
#include "compiler/ir/operands.h"

namespace kiln::cpu {
namespace {

// Fused ops are emitted by recursion, and too many at once run out of registers.
constexpr int kDeepestFusion = 64;
constexpr int kMostRenamings = 256;

struct Reading {
  int nest = 0;  // Readings with one number take the same elements at the same time.
  const ir::Region* region = nullptr;
  int axis = kNoAxis;
  bool repeats = false;
  int depth = 0;
  int renamings = 0;
  bool is_unrolled = false;  // Each vector starts at a known place along `axis`, and lies within one `kRowPiece`.
};

class FusionPlanner {
 public:
  explicit FusionPlanner(Plan& plan) : plan_(plan), readings_(plan.tiles.size()) {}

  void visit(const ir::Region& region) {
    for (auto op = region.ops.rbegin(); op != region.ops.rend(); ++op) visit(*op, region);
    for (const ir::Value parameter : region.parameters) keep_in_memory(parameter);
  }

 private:
  Reading new_nest(const ir::Region& region, int axis) { return {++nests_, &region, axis}; }

  void read(ir::Value tile, Reading reading) {
    if (plan_.shape_of(tile).empty()) return;
    if (reading.axis != kNoAxis && plan_.shape_of(tile)[reading.axis] == 1) reading.axis = kNoAxis;
    std::vector<Reading>& readings = readings_[ir::index_of(tile)];
    for (Reading& other : readings) {
      if (other.nest != reading.nest || other.axis != reading.axis) continue;
      other.repeats |= reading.repeats;
      other.is_unrolled &= reading.is_unrolled;
      other.depth = std::max(other.depth, reading.depth);
      other.renamings = std::max(other.renamings, reading.renamings);
      return;
    }
    readings.push_back(reading);
  }

  void keep_in_memory(ir::Value tile) {
    std::vector<int>& transposed = plan_[tile].transposed;
    for (const Reading& reading : readings_[ir::index_of(tile)]) {
      if (reading.axis == kNoAxis || reading.axis == plan_[tile].lane_axis) continue;
      if (std::ranges::count(transposed, reading.axis) == 0) transposed.push_back(reading.axis);
    }
  }

  bool may_fuse(ir::Value tile) const {
    const std::vector<Reading>& readings = readings_[ir::index_of(tile)];
    return readings.size() == 1 && !readings[0].repeats && readings[0].region == plan_.defs.region(tile) &&
           readings[0].axis == plan_[tile].walk_axis && readings[0].depth < kDeepestFusion;
  }

  // A load that widens integers costs no more than one that does not, so every reader may as well do it.
  bool widens_loaded_integers(const ir::Op& op) const {
    const ir::Op* source = op.applies(ScalarOp::Convert) ? plan_.defs.definition(op.source()) : nullptr;
    if (source == nullptr || !(source->is<ir::Load>() || is_row_major_copy(plan_.kernel, *source))) return false;
    const DType from = plan_.kernel.type_of(op.source()).dtype;
    return is_integer(from) && size_of(from) < 4 && plan_.kernel.type_of(op.result()).dtype == DType::I32;
  }

  // A concatenation needs no memory if each vector that is read is known to lie in one operand.
  bool is_read_by_parts(const ir::Op& op) const {
    if (!op.is<ir::Insert>() || !may_fuse(op.result())) return false;
    const Reading& reading = readings_[ir::index_of(op.result())][0];
    if (!reading.is_unrolled || reading.axis == kNoAxis) return false;
    ir::Shape shape = plan_.shape_of(ir::InsertOp(op).part());
    const int length = std::exchange(shape[reading.axis], plan_.shape_of(op.result())[reading.axis]);
    return shape == plan_.shape_of(op.result()) && length % kRowPiece == 0 &&
           op.as<ir::Insert>()->offsets[reading.axis] % kRowPiece == 0;
  }

  // Gives the reading by which the tile's own operands are read.
  Reading fuse_or_store(ir::Value tile) {
    const std::vector<Reading>& readings = readings_[ir::index_of(tile)];
    TilePlan& planned = plan_[tile];
    planned.fused = may_fuse(tile);
    if (!planned.fused) {
      keep_in_memory(tile);
      return new_nest(*plan_.defs.region(tile), planned.walk_axis);
    }
    Reading deeper = readings[0];
    ++deeper.depth;
    return deeper;
  }

  void visit(const ir::Op& op, const ir::Region& region) {
    if (const auto axes = renamed_axes(plan_.kernel, op)) return visit_renaming(op, *axes, region);
    if (op.is<ir::Iota>()) {
      plan_[op.result()].fused = true;
    } else if (widens_loaded_integers(op)) {
      std::vector<int> same_axes(plan_.shape_of(op.result()).size());
      std::iota(same_axes.begin(), same_axes.end(), 0);
      visit_renaming(op, same_axes, region);
    } else if (is_read_by_parts(op)) {
      Reading reading = fuse_or_store(op.result());
      for (const ir::Value operand : op.operands) {
        reading.nest = ++nests_;
        read(operand, reading);
      }
    } else if (op.is<ir::Elementwise>()) {
      const Reading reading = fuse_or_store(op.result());
      for (const ir::Value operand : op.operands) read(operand, reading);
    } else {
      for (const ir::Value result : op.results) is_across(op) ? void(fuse_or_store(result)) : keep_in_memory(result);
      read_operands(op, region);
    }
  }

  void visit_renaming(const ir::Op& op, const std::vector<int>& axes, const ir::Region& region) {
    if (axes.empty()) return read(op.source(), new_nest(region, kNoAxis));
    std::vector<Reading> readings = readings_[ir::index_of(op.result())];
    TilePlan& planned = plan_[op.result()];
    planned.fused = std::ranges::all_of(readings, [](const Reading& some) { return some.renamings < kMostRenamings; });
    if (!planned.fused) {
      keep_in_memory(op.result());
      readings = {new_nest(region, planned.walk_axis)};
    }
    for (Reading reading : readings) {
      ++reading.renamings;
      if (reading.axis != kNoAxis) reading.axis = axes[reading.axis];
      if (!op.is<ir::Reshape>()) reading.nest = ++nests_;
      reading.repeats |= op.is<ir::Broadcast>();
      reading.is_unrolled &= !op.is<ir::Slice>();
      read(op.source(), reading);
    }
  }

  void read_operands(const ir::Op& op, const ir::Region& region) {
    if (op.access() != nullptr) {
      visit_access(op, region);
    } else if (op.is<ir::Reduce>() || op.is<ir::Scan>()) {
      const int axis = plan_[op.source()].walk_axis;
      Reading reading = new_nest(region, axis);
      reading.is_unrolled = has_short_rows(plan_, op) && plan_.shape_of(op.source())[axis] <= kUnrolledRow;
      for (const ir::Value input : ir::FoldOp(op).inputs()) read(input, reading);
      for (const ir::Value init : ir::FoldOp(op).inits())
        read(init, new_nest(region, axis_without(axis, ir::FoldOp(op).axis())));
    } else if (op.is<ir::Dot>()) {
      const DotRoles roles = roles_of(plan_, op);
      read(roles.wide, new_nest(region, roles.column_axis));
      read(roles.narrow, new_nest(region, plan_[roles.narrow].lane_axis));
      build_in(ir::DotOp(op).accumulator(), op.result());
    } else if (op.is<ir::Insert>()) {
      build_in(ir::InsertOp(op).whole(), op.result());
      read(ir::InsertOp(op).part(), new_nest(region, plan_[op.result()].lane_axis));
    } else if (op.is<ir::Gather>()) {
      read(ir::GatherOp(op).table(), new_nest(region, last_long_axis(plan_.shape_of(ir::GatherOp(op).table()))));
      read(ir::GatherOp(op).positions(), new_nest(region, plan_[op.result()].walk_axis));
    } else if (op.is<ir::Reshape>()) {
      read(op.source(), new_nest(region, reshape_axis(plan_, op.source())));
    } else if (!op.regions.empty()) {
      visit_control(op, region);
    } else {
      for (const ir::Value operand : op.operands) {
        const int axis = op.is<ir::Assert>() ? plan_[operand].walk_axis : last_long_axis(plan_.shape_of(operand));
        read(operand, new_nest(region, axis));
      }
    }
  }

  void build_in(ir::Value start, ir::Value result) {
    read(start, new_nest(*plan_.defs.region(result), plan_[result].lane_axis));
    if (plan_.defs.users(start).size() == 1 && plan_.defs.region(start) == plan_.defs.region(result))
      plan_[start].built_in = result;
  }

  void visit_access(const ir::Op& op, const ir::Region& region) {
    const bool one_at_a_time = box_axes(plan_, op).empty();
    read(ir::AccessOp(op).value(), new_nest(region, one_at_a_time ? kNoAxis : staged_axis(plan_, op)));
    for (std::size_t i = 1; i < op.operands.size(); ++i) read(op.operands[i], new_nest(region, kNoAxis));
  }

  void visit_control(const ir::Op& op, const ir::Region& region) {
    for (const ir::Region& inner : op.regions) {
      for (std::size_t i = 0; i < op.results.size(); ++i) {
        read(inner.yields[i], new_nest(inner, plan_[op.results[i]].lane_axis));
      }
      visit(inner);
    }
    if (!op.is<ir::For>()) return;
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      read(ir::LoopOp(op).init(i), new_nest(region, plan_[op.results[i]].lane_axis));
    }
  }

  Plan& plan_;
  std::vector<std::vector<Reading>> readings_;  // by value
  int nests_ = 0;
};

void weigh(Plan& plan, const ir::Op& op) {
  constexpr int kHeaviest = 1000;
  if (op.is<ir::Insert>() && plan[op.result()].fused)
    plan[op.result()].work = std::max(plan[ir::InsertOp(op).whole()].weight(), plan[ir::InsertOp(op).part()].weight());
  if (!op.is<ir::Elementwise>() && !renamed_axes(plan.kernel, op)) return;
  TilePlan& tile = plan[op.result()];
  tile.work = op.is<ir::Elementwise>() ? weight_of(op.as<ir::Elementwise>()->op) : 0;
  for (const ir::Value operand : op.operands) tile.work += plan.shape_of(operand).empty() ? 0 : plan[operand].weight();
  tile.work = std::min(tile.work, kHeaviest);
}

}  // namespace

void choose_fusion(Plan& plan) {
  FusionPlanner(plan).visit(plan.kernel.body);
  ir::walk(plan.kernel.body, [&](const ir::Op& op) { weigh(plan, op); });
}

}  // namespace kiln::cpu
