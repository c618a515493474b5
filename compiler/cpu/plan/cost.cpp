#include "compiler/cpu/plan/cost.h"

#include <algorithm>
#include <array>
#include <optional>

#include "compiler/analysis/likely_branches.h"
#include "compiler/cpu/plan/op_facts.h"
#include "compiler/ir/operands.h"

namespace kiln::cpu {
namespace {

constexpr std::int64_t kLargeSize = 1 << 16;
constexpr double kLikelyTrips = 16;

// In cycles.
constexpr double kInstruction = 0.5;
constexpr double kNest = 16;
constexpr double kRowOfTensor = 48;  // before the prefetcher has found it
constexpr double kGatheredRow = 60;  // which the runtime copies
constexpr double kByteOfTensor = 0.125;
constexpr double kRelay = 400;
constexpr double kFoldStep = 3;  // for the result of the step before, however many vectors take it at once

// In bytes: about half of a core's first and second caches.
constexpr double kNearCache = 16 << 10;
constexpr double kFarCache = 256 << 10;
constexpr double kHiddenPrefetches = 4 << 10;  // A longer burst of prefetches stalls the arithmetic after it.

class Estimator {
 public:
  Estimator(const Plan& plan, const SizeClass& sizes, FixedCycles& fixed)
      : plan_(plan), sizes_(sizes), fixed_(fixed), guesses_(plan.tiles.size()) {}

  std::vector<ParallelCost> run() {
    std::vector<ParallelCost> costs;
    for (const ir::Op& op : plan_.kernel.body.ops) {
      guess_result(op);
      if (!op.is<ir::Parallel>()) continue;
      ParallelCost& cost = costs.emplace_back(ParallelCost{.iterations = 1});
      for (std::size_t i = 0; i < op.operands.size(); ++i) {
        cost.iterations *= guess_trips(ir::ParallelOp(op).count(i), ir::ParallelOp(op).index(i));
      }
      cost.cycles = 1 + cycles_of(op.body(), &cost.loop_cycles);
    }
    return costs;
  }

 private:
  std::optional<Bits>& guess(ir::Value value) { return guesses_[ir::index_of(value)]; }

  void guess_result(const ir::Op& op) {
    if (const auto* literal = op.as<ir::Literal>()) {
      guess(op.result()) = literal->value;
    } else if (const auto* argument = op.as<ir::Argument>(); argument && argument->input.kind == Input::Kind::Size) {
      const std::size_t index = argument->input.index;
      guess(op.result()) = index < sizes_.sizes.size() ? sizes_.sizes[index] : kLargeSize;
    } else if (const auto* elementwise = op.as<ir::Elementwise>(); elementwise && !op.applies(ScalarOp::Asm)) {
      // A loaded bound is taken to reach the limit that it is held to.
      if (op.applies(ScalarOp::Min) && guess(op.lhs()).has_value() != guess(op.rhs()).has_value()) {
        guess(op.result()) = guess(op.lhs()) ? guess(op.lhs()) : guess(op.rhs());
        return;
      }
      std::array<Bits, 3> operands = {};
      for (std::size_t i = 0; i < op.operands.size(); ++i) {
        if (!guess(op.operands[i])) return;
        operands[i] = *guess(op.operands[i]);
      }
      guess(op.result()) =
          evaluate(elementwise->op, plan_.kernel.type_of(op.result()).dtype,
                   plan_.kernel.type_of(op.operands.back()).dtype, operands[0], operands[1], operands[2]);
    }
  }

  // The middle iteration stands for all of them.
  double guess_trips(ir::Value count, ir::Value index) {
    if (!guess(count) || guess(count) == Bits{ir::kEndless}) return kLikelyTrips;
    guess(index) = *guess(count) / 2;
    return static_cast<double>(*guess(count));
  }

  double elements(ir::Value tile) const { return static_cast<double>(plan_.kernel.type_of(tile).elements()); }
  double bytes(ir::Value tile) const { return elements(tile) * size_of(plan_.kernel.type_of(tile).dtype); }

  double vectors(ir::Value tile) const {
    const int axis = plan_[tile].walk_axis;
    const int extent = axis == kNoAxis ? 1 : plan_.shape_of(tile)[axis];
    const int in_a_row = (extent + plan_.lanes - 1) / plan_.lanes;
    return elements(tile) / extent * in_a_row;
  }

  // Of writing a tile to working memory and reading it back.
  double round_trip(ir::Value tile) const {
    if (plan_.shape_of(tile).empty()) return 0;
    return kNest + bytes(tile) / (bytes(tile) <= kNearCache ? 32 : bytes(tile) <= kFarCache ? 16 : 8);
  }

  static bool is_control(const ir::Op& op) { return op.is<ir::For>() || op.is<ir::If>(); }

  double cycles_of(const ir::Region& region, std::vector<double>* of_loops = nullptr) {
    const auto [fixed, is_new] = fixed_.try_emplace(&region);
    double cycles = is_new ? fixed->second = fixed_cycles_of(region) : fixed->second;
    if (std::ranges::none_of(region.ops, is_control)) return cycles;
    for (const ir::Op& op : region.ops) {
      guess_result(op);
      const double own = is_control(op) ? cycles_of(op) : 0;
      if (of_loops != nullptr && op.is<ir::For>()) of_loops->push_back(own);
      cycles += own;
    }
    return cycles;
  }

  double fixed_cycles_of(const ir::Region& region) {
    double cycles = 0;
    for (const ir::Op& op : region.ops) {
      if (!is_control(op)) cycles += cycles_of(op);
      for (const ir::Value result : op.results) {
        if (is_across(op) || (!plan_[result].fused && !op.is<ir::Load>())) cycles += round_trip(result);
        cycles += static_cast<double>(plan_[result].transposed.size()) * (round_trip(result) + elements(result) / 4);
      }
    }
    return cycles;
  }

  // It becomes part of a load, or of the mask beside it.
  bool is_fused_integer_cast(const ir::Op& op) const {
    return op.applies(ScalarOp::Convert) && plan_[op.result()].fused &&
           is_integer(plan_.kernel.type_of(op.source()).dtype) && is_integer(plan_.kernel.type_of(op.result()).dtype);
  }

  double cycles_of(const ir::Op& op) {
    if (const auto* elementwise = op.as<ir::Elementwise>()) {
      if (is_fused_integer_cast(op)) return 0;
      return vectors(op.result()) * weight_of(elementwise->op) * kInstruction;
    }
    if (op.access() != nullptr) return cycles_of_access(op);
    if (op.is<ir::Dot>()) return cycles_of_dot(op);
    // The shortest rows are priced as if each were folded alone: lanes across them have been timed to be quicker.
    if (has_short_rows(plan_, op) && plan_.shape_of(op.source())[ir::FoldOp(op).axis()] > kRowPiece) {
      const double folds = vectors(op.source()) + 3 * vectors(op.result()) * plan_.lanes;
      return folds * weight_of(ir::FoldOp(op).combiner()) * kInstruction;
    }
    if (op.is<ir::Reduce>() || op.is<ir::Scan>()) {
      const bool along_lanes = plan_[op.source()].walk_axis == ir::FoldOp(op).axis();
      const double each_vector = weight_of(ir::FoldOp(op).combiner()) * (along_lanes && op.is<ir::Scan>() ? 4 : 1);
      const int lane_axis = plan_[op.source()].walk_axis;
      const double steps = elements(op.source()) / (lane_axis == kNoAxis ? 1 : plan_.shape_of(op.source())[lane_axis]);
      return vectors(op.source()) * each_vector + steps * (along_lanes ? kNest : kFoldStep) +
             (is_across(op) ? kRelay : 0);
    }
    if (op.is<ir::For>()) {
      const double trips = guess_trips(ir::LoopOp(op).count(), ir::LoopOp(op).index());
      return trips * cycles_of(op.body());
    }
    if (!op.is<ir::If>()) return 0;
    if (const std::optional<int> likely = likely_branch(plan_.defs, op)) return cycles_of(op.regions[*likely]);
    return std::max(cycles_of(ir::IfOp(op).then()), cycles_of(ir::IfOp(op).otherwise()));
  }

  double cycles_of_access(const ir::Op& op) const {
    const ir::Value tile = ir::AccessOp(op).tile();
    if (box_axes(plan_, op).empty()) return elements(tile) * (op.is<ir::Atomic>() ? 20 : 2);
    if (op.is<ir::Load>() && is_strided(plan_, op)) return kNest + elements(tile);
    if (op.is<ir::Load>() && streamed_rows_axis(plan_, op) != kNoAxis)
      return kNest + (bytes(tile) + 2 * std::max(bytes(tile) - kHiddenPrefetches, 0.0)) * kByteOfTensor;
    const double rows = elements(tile) / plan_.shape_of(tile)[staged_axis(plan_, op)];
    const bool is_gathered = box_axes(plan_, op).size() == 1 && rows > 1;
    return rows * (kRowOfTensor + (is_gathered ? kGatheredRow : 0)) + bytes(tile) * kByteOfTensor;
  }

  double cycles_of_dot(const ir::Op& op) const {
    const DotRoles roles = roles_of(plan_, op);
    const double products = vectors(op.result()) * plan_.shape_of(ir::DotOp(op).a()).back() * kInstruction;
    const double packed_bytes = 4 * elements(roles.wide);
    return products * (packed_bytes <= kFarCache ? 1 : 1.1) + packed_bytes / 16 + vectors(roles.narrow);
  }

  const Plan& plan_;
  const SizeClass& sizes_;
  FixedCycles& fixed_;
  std::vector<std::optional<Bits>> guesses_;  // by value
};

}  // namespace

std::vector<ParallelCost> estimate_costs(const Plan& plan, const SizeClass& sizes, FixedCycles& fixed) {
  return Estimator(plan, sizes, fixed).run();
}

}  // namespace kiln::cpu
