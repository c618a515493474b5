#include "compiler/gpu/units/dot_plan.h"

#include <algorithm>

#include "compiler/layout/bit_pool.h"

namespace kiln::gpu {
namespace {

using layout::BitPool;
using layout::Element;
using layout::Layout;
using layout::Numbering;

constexpr int kMaxGroupWidth = 256;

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

  DotPlan run(bool widens_f8) {
    plan_.result = problem_.c;
    plan_.a = {problem_.a.shape, m_axis_ + 1, problem_.a.dtype};
    plan_.b = {problem_.b.shape, m_axis_, problem_.b.dtype};
    choose_instruction(widens_f8);
    Layout& accumulator = plan_.accumulator;
    if (plan_.instruction != nullptr) {
      const Layout fragment = parse_fragment(plan_.instruction->c, "mn", result_);
      for (const Element bit : fragment.registers) pool_.take(accumulator.registers, bit);
      for (const Element bit : fragment.lanes) pool_.take(accumulator.lanes, bit);
      plan_.fragment_bits = static_cast<int>(fragment.registers.size());
    } else {
      spread_over_lanes();
    }
    plan_.obstacle_to_wgmma = obstacle_to_wgmma();
    if (plan_.obstacle_to_wgmma.empty()) {
      spread_over_warp_groups();
    } else {
      spread_over_warps(accumulator.warps);
    }
    pool_.take_lowest(accumulator.registers, 64, result_.mask());
    const Fragment bytes{plan_.kind == DotPlan::Kind::Dot4 ? "k0 k1" : "", ""};
    lay_out(plan_.a, plan_.instruction != nullptr ? plan_.instruction->a : bytes, "mk");
    lay_out(plan_.b, plan_.instruction != nullptr ? plan_.instruction->b : bytes, "kn");
    return plan_;
  }

 private:
  void choose_instruction(bool widens_f8) {
    plan_.instruction = find_matrix_instruction(target_, plan_.a.type, plan_.b.type, problem_.tf32);
    if (is_f8() && (widens_f8 || plan_.instruction == nullptr)) {
      plan_.a.type = plan_.b.type = DType::F16;  // which holds every f8 exactly
      plan_.instruction = find_matrix_instruction(target_, DType::F16, DType::F16, false);
    }
    // f32 holds what a target cannot multiply as f16 without loss, and its matrix unit still beats FMA.
    if (plan_.instruction == nullptr && plan_.a.type == DType::F16) {
      plan_.instruction = find_matrix_instruction(target_, DType::F32, DType::F32, false);
      plan_.a.type = plan_.b.type = DType::F32;
    }
    if (plan_.instruction != nullptr) {
      plan_.kind = DotPlan::Kind::Warp;
      plan_.adds_afterwards = is_f8();
      plan_.depth = plan_.instruction->k;
    } else if (is_float(plan_.a.type)) {
      plan_.a.type = plan_.b.type = problem_.c.dtype;
    } else {
      plan_.kind = DotPlan::Kind::Dot4;
      plan_.depth = 4;
    }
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

  bool is_f8() const { return is_float(plan_.a.type) && size_of(plan_.a.type) == 1; }
  int widest_group() const { return is_f8() ? kMaxGroupWidth / 2 : kMaxGroupWidth; }

  std::string_view obstacle_to_wgmma() const {
    if (!target_.has(Feature::Wgmma)) return "the target lacks it";
    if (plan_.kind != DotPlan::Kind::Warp || plan_.a.type != problem_.a.dtype || plan_.a.type == DType::F64)
      return "it does not take this type";
    if (result_.rank() != 2) return "the product has a batch axis";
    if (problem_.c.shape[0] % kWgmmaRows != 0) return "the rows of the result are not a multiple of 64";
    if (problem_.a.shape[1] % plan_.depth != 0) return "the summed axis is not a multiple of 32 bytes";
    if (threads_.warp_bits < 2) return "the schedule has fewer than four warps";
    const int n = problem_.c.shape[1];
    const int column_splits = std::max(threads_.warp_bits - 2 - (result_.bits(0) - layout::ceil_log2(kWgmmaRows)), 0);
    const bool halves_evenly =
        std::has_single_bit(static_cast<unsigned>(n)) || (column_splits == 0 && n < widest_group());
    const int width_step = is_float(plan_.a.type) ? 8 : 16;
    if (halves_evenly && n % (width_step << column_splits) == 0) return {};
    return "the columns of the result do not share out in multiples of 8, or of 16 for integers";
  }

  // Four warps do 64 rows together, and as many columns as they can, since that reads A the fewest times.
  void spread_over_warp_groups() {
    Layout& accumulator = plan_.accumulator;
    plan_.kind = DotPlan::Kind::WarpGroup;
    pool_.take_lowest(accumulator.warps, 2, rows_);
    pool_.take_highest(accumulator.warps, threads_.warp_bits, rows_);
    pool_.take_highest(accumulator.warps, threads_.warp_bits, columns_);
    const int splits = std::popcount(layout::span_of(accumulator.warps) & columns_);
    plan_.group_width = std::min(problem_.c.shape[1] >> splits, widest_group());
    plan_.fragment_bits = layout::ceil_log2(plan_.group_width / 2);
    pool_.take_lowest(accumulator.registers, plan_.fragment_bits, columns_);
  }

  void lay_out(DotOperand& operand, const Fragment& fragment, std::string_view axes) const {
    const Numbering numbering(operand.shape);
    const auto from_result = [&](Element element) {
      Element kept = 0;
      for (int axis = 0; axis < result_.rank(); ++axis) {
        if (axis != operand.depth_axis) kept |= numbering.element(axis, result_.coordinate(element, axis));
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
    operand.depths = parse_fragment(fragment, "k", Numbering({plan_.depth}));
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
};

}  // namespace

Layout DotOperand::whole_layout() const {
  Layout whole = layout;
  for (const Element bit : layout::bits_of(Numbering(shape).mask(depth_axis) & ~layout.covered()))
    whole.registers.push_back(bit);
  return whole;
}

DotPlan plan_dot(const DotProblem& problem, const Target& target, layout::Threads threads) {
  DotPlan plan = Planner(problem, target, threads).run(false);
  if (plan.kind != DotPlan::Kind::Warp || plan.instruction->feature != Feature::MmaF8) return plan;
  // Where ptxas 13.0 stands in for this instruction, it misreads a constant operand, such as the zeros that pad a short
  // sum. PTX for a card that has the instruction may yet be run on such a card.
  if (target.has(Feature::MmaF8Native) && problem.a.shape.back() % plan.depth == 0) return plan;
  DotPlan widened = Planner(problem, target, threads).run(true);
  widened.obstacle_to_wgmma = plan.obstacle_to_wgmma;
  return widened;
}

}  // namespace kiln::gpu
