#include "compiler/gpu/units/dot_plan.h"

#include "runtime/support/fail.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/layout/bit_pool.h"

namespace kiln::gpu {
namespace {

using layout::BitPool;
using layout::Element;
using layout::Layout;
using layout::Numbering;

// The elements that a fragment's bits stand for, in a matrix whose last two axes are named by `axes`. A bit beyond
// the matrix gives 0, so a small matrix is repeated to fill the instruction.
std::vector<Element> parse_bits(std::string_view text, std::string_view axes, const Numbering& numbering) {
  std::vector<Element> elements;
  for (std::size_t at = 0; at < text.size(); at += text[at] == '-' ? 2 : 3) {
    const std::size_t axis = axes.find(text[at]);
    const int first_axis = numbering.rank() - static_cast<int>(axes.size());
    elements.push_back(axis == std::string_view::npos
                           ? 0
                           : numbering.element(first_axis + static_cast<int>(axis), 1 << (text[at + 1] - '0')));
  }
  return elements;
}

Layout parse_fragment(const Fragment& fragment, std::string_view axes, const Numbering& numbering) {
  return {parse_bits(fragment.registers, axes, numbering), parse_bits(fragment.lanes, axes, numbering)};
}

class Planner {
 public:
  Planner(const DotProblem& problem, const Target& target, layout::Threads threads)
      : problem_(problem),
        target_(target),
        threads_(threads),
        result_(problem.c.shape),
        pool_(result_.mask()),
        m_axis_(result_.rank() - 2),
        rows_(result_.mask(m_axis_)),
        columns_(result_.mask(m_axis_ + 1)) {}

  DotPlan run() && {
    plan_.result = problem_.c;
    plan_.a = {MmaOperand::A, problem_.a.shape, m_axis_ + 1};
    plan_.b = {MmaOperand::B, problem_.b.shape, m_axis_};
    choose_instruction();
    const MatrixInstruction& instruction = *plan_.instruction;
    Layout& accumulator = plan_.accumulator;
    plan_.n = instruction.n;
    if (plan_.unit().is_per_thread()) {
      spread_over_lanes();
    } else {
      const Layout fragment = parse_fragment(instruction.c, "mn", result_);
      for (const Element bit : fragment.registers) pool_.take(accumulator.registers, bit);
      for (const Element bit : fragment.lanes) pool_.take(accumulator.lanes, bit);
      plan_.fragment_bits = static_cast<int>(fragment.registers.size());
    }
    if (plan_.unit().warps > 1) {
      spread_over_warp_groups();
    } else {
      spread_over_warps(accumulator.warps);
    }
    pool_.take_lowest(accumulator.registers, 64, result_.mask());
    lay_out(plan_.a, instruction.a, "mk");
    lay_out(plan_.b, instruction.b, "kn");
    plan_.transposes_reads = target_.has(Feature::LoadMatrix);
    if (problem_.is_scaled) lay_out_scales();
    if (problem_.a_along_m && size_of(problem_.a.dtype) == 1 && plan_.transposes_reads && !problem_.is_scaled &&
        plan_.unit().warps == 1 && std::has_single_bit(static_cast<unsigned>(problem_.c.shape[m_axis_])))
      deal_rows();
    return std::move(plan_);
  }

 private:
  // f16 holds every f8 exactly, and f32 every f16. A matrix unit on those still beats FMA.
  void choose_instruction() {
    const DType type = problem_.a.dtype;
    const bool chosen = choose_for(type, problem_.b.dtype) || (is_f8(type) && choose_for(DType::F16, DType::F16)) ||
                        ((is_f8(type) || type == DType::F16) && choose_for(DType::F32, DType::F32));
    if (chosen) return;
    ensure(!problem_.is_scaled, "a scaled product has an instruction");
    plan_.a.type = plan_.b.type = problem_.c.dtype;
    plan_.instruction = matrix_instructions(target_, plan_.a.type, plan_.b.type, false).back();
  }

  bool choose_for(DType a, DType b) {
    plan_.a.type = a;
    plan_.b.type = b;
    const bool is_widened = a != problem_.a.dtype;
    for (const MatrixInstruction* row :
         matrix_instructions(target_, a, b, problem_.tf32 && !is_widened, problem_.is_scaled)) {
      if (is_widened && row->unit->reads_shared) continue;  // Only threads can convert.
      const std::string obstacle = obstacle_to(*row);
      if (obstacle.empty()) {
        plan_.instruction = row;
        if (row->unit == passed_over_ && !is_widened) plan_.passed_over.clear();
        return true;
      }
      if (passed_over_ != nullptr) continue;
      passed_over_ = row->unit;
      plan_.passed_over = fmt::format("not {}: {}", row->unit->name, obstacle);
    }
    return false;
  }

  bool fills_every_warp(const MatrixInstruction& row) const {
    const ir::Shape& shape = problem_.c.shape;
    if (shape[m_axis_] % row.m != 0 || shape.back() % row.n != 0) return false;
    const std::int64_t tiles = problem_.c.elements() / row.m / (problem_.whole_rows ? shape.back() : row.n);
    return tiles >= 1 << threads_.warp_bits;
  }

  // One warp's instruction is padded to fit. One that warps share is not.
  std::string obstacle_to(const MatrixInstruction& row) const {
    const int warps = row.unit->warps;
    if (warps > 1 && result_.rank() != 2) return "the product has a batch axis";
    if (warps > 1 && problem_.c.shape[0] % row.m != 0)
      return fmt::format("the rows of the result are not a multiple of {}", row.m);
    if ((warps > 1 || row.has(MatrixInstruction::kNeedsWholeK)) && problem_.a.shape.back() % row.k != 0)
      return fmt::format("k is not a multiple of {}", row.k);
    if (row.has(MatrixInstruction::kNeedsWholeTiles) && !fills_every_warp(row)) return "the result is too small";
    if (warps <= 1) return {};
    if (row.unit->sums_in == Home::TensorMemory) {
      if (!problem_.may_use_tensor_memory) return "tensor memory has no room for the result";
      if (!std::has_single_bit(static_cast<unsigned>(problem_.c.shape[0]))) return "the rows are not a power of two";
    }
    if (1 << threads_.warp_bits < warps) return fmt::format("the schedule has fewer than {} warps", warps);
    const int n = problem_.c.shape[1];
    const int row_splits = result_.bits(0) - layout::ceil_log2(row.m);
    const int column_splits = std::max(threads_.warp_bits - layout::ceil_log2(warps) - row_splits, 0);
    const bool halves_evenly =
        std::has_single_bit(static_cast<unsigned>(n)) || (column_splits == 0 && n < row.widest_n);
    if (halves_evenly && n % (row.n << column_splits) == 0) return {};
    return fmt::format("the columns of the result do not share out in multiples of {}", row.n);
  }

  // Each thread gets a block of the result, with vectors along whichever operands can be read that way.
  void spread_over_lanes() {
    Layout& accumulator = plan_.accumulator;
    const int register_bits = result_.bits() - threads_.lane_bits - threads_.warp_bits;
    const auto take_vector = [&](Element axis) {
      pool_.take_lowest(accumulator.registers,
                        std::min(static_cast<int>(accumulator.registers.size()) + 2, register_bits), axis);
    };
    if (problem_.b_along_n) take_vector(columns_);
    if (problem_.a_along_m) take_vector(rows_);
    pool_.take_lowest(accumulator.lanes, 3, columns_);
    pool_.take_lowest(accumulator.lanes, threads_.lane_bits, rows_);
    pool_.take_lowest(accumulator.lanes, threads_.lane_bits, result_.mask());
    accumulator.lanes.resize(threads_.lane_bits);
  }

  // A square part for each warp reads the least of the operands.
  void spread_over_warps(std::vector<Element>& warps) {
    pool_.take_highest(warps, threads_.warp_bits, ~(rows_ | columns_));
    while (std::ssize(warps) < threads_.warp_bits && pool_.left(rows_ | columns_) > 0) {
      const Element taken = layout::span_of(warps);
      const bool taller = std::popcount(rows_ & ~taken) >= std::popcount(columns_ & ~taken);
      const bool split_rows = pool_.left(columns_) == 0 || (pool_.left(rows_) > 0 && (taller || problem_.whole_rows));
      pool_.take_highest(warps, static_cast<int>(warps.size()) + 1, split_rows ? rows_ : columns_);
    }
    warps.resize(threads_.warp_bits);
  }

  // The warps of a group do the instruction's rows together, and as many columns as they can, since that reads A the
  // fewest times.
  void spread_over_warp_groups() {
    Layout& accumulator = plan_.accumulator;
    const int columns_in_lanes = std::popcount(layout::span_of(accumulator.lanes) & columns_);
    pool_.take_lowest(accumulator.warps, layout::ceil_log2(plan_.unit().warps), rows_);
    pool_.take_highest(accumulator.warps, threads_.warp_bits, rows_);
    pool_.take_highest(accumulator.warps, threads_.warp_bits, columns_);
    const int splits = std::popcount(layout::span_of(accumulator.warps) & columns_);
    plan_.n = std::min(problem_.c.shape[1] >> splits, plan_.instruction->widest_n);
    plan_.fragment_bits =
        std::popcount(layout::span_of(accumulator.registers) & rows_) + layout::ceil_log2(plan_.n) - columns_in_lanes;
    pool_.take_lowest(accumulator.registers, plan_.fragment_bits, columns_);
  }

  void lay_out(DotOperand& operand, const Fragment& fragment, std::string_view axes) const {
    const Numbering numbering(operand.shape);
    const auto from_result = [&](Element element) {
      Element kept = 0;
      for (int axis = 0; axis < result_.rank(); ++axis) {
        if (axis != operand.k_axis) kept |= numbering.element(axis, result_.coordinate(element, axis));
      }
      return kept;
    };
    const Layout& accumulator = plan_.accumulator;
    Layout& layout = operand.layout = parse_fragment(fragment, axes, numbering);
    for (std::size_t bit = plan_.fragment_bits; bit < accumulator.registers.size(); ++bit) {
      if (const Element element = from_result(accumulator.registers[bit])) layout.registers.push_back(element);
    }
    for (std::size_t bit = layout.lanes.size(); bit < accumulator.lanes.size(); ++bit) {
      layout.lanes.push_back(from_result(accumulator.lanes[bit]));
    }
    for (const Element element : accumulator.warps) layout.warps.push_back(from_result(element));
    operand.k_positions = parse_fragment(fragment, "k", Numbering({plan_.k_step()}));
  }

  // For mma, the first lanes of each quad give them. For tensor memory, every warp holds them all.
  void lay_out_scales() {
    DotScales& scales = plan_.scaled.emplace(DotScales{.has_nibbles = problem_.a.dtype == DType::U8});
    const int blocks = problem_.a.shape[1] / plan_.k_step() * scales.per_step();
    scales.a = {MmaOperand::A, {problem_.c.shape[0], blocks}, 1, DType::E8M0};
    scales.b = {MmaOperand::B, {blocks, problem_.c.shape[1]}, 0, DType::E8M0};
    if (plan_.unit().sums_in != Home::TensorMemory) {
      lay_out(scales.a, {"", "m3 - m0 m1 m2"}, "mk");
      lay_out(scales.b, {"", "- - n0 n1 n2"}, "kn");
      return;
    }
    for (DotOperand* operand : {&scales.a, &scales.b}) {
      const Numbering numbering(operand->shape);
      operand->layout = {layout::bits_of(numbering.element(1 - operand->k_axis, -32)),
                         layout::bits_of(numbering.element(1 - operand->k_axis, 31)),
                         std::vector<Element>(threads_.warp_bits)};
    }
  }

  // No instruction transposes bytes as it reads them. But the rows of A and of the result may be numbered in any way,
  // so each thread's rows are made neighbours, and it reads those in words.
  void deal_rows() {
    std::vector<int> order;  // the bits of a row's number, in their new order
    for (const auto* level : {&plan_.accumulator.registers, &plan_.accumulator.warps, &plan_.accumulator.lanes}) {
      for (const Element bit : *level) {
        if ((bit & rows_) != 0) order.push_back(result_.coordinate(bit, m_axis_));
      }
    }
    const auto renumber = [&](Layout& layout, const Numbering& numbering) {
      for (auto* level : {&layout.registers, &layout.lanes, &layout.warps}) {
        for (Element& bit : *level) {
          const auto place = std::ranges::find(order, numbering.coordinate(bit, m_axis_));
          if (place != order.end()) bit = numbering.element(m_axis_, 1 << (place - order.begin()));
        }
      }
    };
    renumber(plan_.accumulator, result_);
    renumber(plan_.a.layout, Numbering(plan_.a.shape));
  }

  const DotProblem& problem_;
  const Target& target_;
  layout::Threads threads_;
  Numbering result_;
  BitPool pool_;
  int m_axis_;
  Element rows_;
  Element columns_;
  DotPlan plan_;
  const MatrixUnit* passed_over_ = nullptr;
};

}  // namespace

Layout DotOperand::whole_layout() const {
  Layout whole = layout;
  for (const Element bit : layout::bits_of(Numbering(shape).mask(k_axis) & ~layout.covered()))
    whole.registers.push_back(bit);
  return whole;
}

DotPlan plan_dot(const DotProblem& problem, const Target& target, layout::Threads threads) {
  return Planner(problem, target, threads).run();
}

bool can_scale(const DotProblem& problem, const Target& target) {
  const auto rows = matrix_instructions(target, problem.a.dtype, problem.b.dtype, false, true);
  if (rows.empty() || problem.a.shape[1] % rows[0]->k != 0) return false;
  if (rows[0]->unit->sums_in != Home::TensorMemory) return true;
  // Scales lie in tensor memory in groups of four blocks of 128 rows, beside the accumulator.
  const int depth = problem.a.shape[1] * (problem.a.dtype == DType::U8 ? 2 : 1);
  const auto suits = [&](int extent) { return extent >= 128 && std::has_single_bit(static_cast<unsigned>(extent)); };
  const bool fits = problem.may_use_tensor_memory && problem.c.elements() <= std::int64_t{128} * 256 && depth <= 512;
  return fits && suits(depth) && std::ranges::all_of(problem.c.shape, suits);
}

int rows_for_warp_groups(const Target& target) {
  const std::vector<const MatrixInstruction*> rows = matrix_instructions(target, DType::F16, DType::F16, false);
  return rows.empty() || rows[0]->unit->warps <= 1 ? 0 : rows[0]->m;
}

}  // namespace kiln::gpu
