#include "compiler/gpu/units/mma.h"

#include <algorithm>

namespace kiln::gpu {
namespace {

using layout::Numbering;

constexpr int kMaxUnrolledOnAmd = 512;  // Its compiler starts all the reads of a straight run first, and then spills.

// How far along k to read at a time: enough for full vectors, and no more, since all of it waits in registers.
int chunk_depth(const DotPlan& plan, const DotSource& a) {
  const auto* shared = std::get_if<SharedTile>(&a);
  const int element_bytes = size_of(shared != nullptr ? shared->type : plan.a.type);
  const int per_vector =
      plan.kind == DotPlan::Kind::Warp ? 32 / element_bytes : std::min(16 / element_bytes, 4 * plan.depth);
  return std::max(plan.depth, per_vector);
}

RegisterTile read_chunk(Emitter& e, const DotOperand& operand, const DotSource& source, int first, int depth) {
  if (const auto* tile = std::get_if<RegisterTile>(&source)) return *tile;
  const Numbering numbering(operand.shape);
  Layout layout = operand.layout;
  for (const Element bit : layout::bits_of(numbering.element(operand.depth_axis, depth - 1) & ~layout.covered())) {
    layout.registers.push_back(bit);
  }
  layout.origin = numbering.element(operand.depth_axis, first);
  return load_shared(e, std::get<SharedTile>(source), layout);
}

void update_fragment(Emitter& e, const DotPlan& plan, Regs a, const Regs& b, std::span<Reg> c) {
  if (plan.kind == DotPlan::Kind::Fma) {
    c[0] = e.apply(ScalarOp::Fma, plan.result.dtype, {a[0], b[0], c[0]});
  } else if (plan.kind == DotPlan::Kind::Dot4) {
    c[0] = e.value(inst::Dot4{plan.a.type == DType::I8, plan.b.type == DType::I8}, {a[0], b[0], c[0]}, DType::I32);
  } else {
    const MatrixInstruction& row = *plan.instruction;
    const inst::Mma instruction{row.unit,
                                row.m,
                                row.n,
                                row.k,
                                plan.a.type,
                                plan.b.type,
                                static_cast<int>(a.size()),
                                static_cast<int>(b.size())};
    a.insert(a.end(), b.begin(), b.end());
    for (const Reg sum : c) a.push_back(plan.adds_afterwards ? e.constant(plan.result.dtype, 0) : sum);
    const Regs d = e.emit(instruction, a, std::vector(c.size(), plan.result.dtype));
    for (std::size_t i = 0; i < c.size(); ++i) c[i] = plan.adds_afterwards ? e.add(c[i], d[i]) : d[i];
  }
}

// Multiplies the first `total` positions along k.
void multiply_unrolled(Emitter& e, const DotPlan& plan, const DotSource& a, const DotSource& b, int total, Regs& c) {
  const int chunk = chunk_depth(plan, a);
  const std::vector<int> fragments = accumulator_fragments(plan);
  for (int first = 0; first < total; first += chunk) {
    const RegisterTile a_chunk = read_chunk(e, plan.a, a, first, chunk);
    const RegisterTile b_chunk = read_chunk(e, plan.b, b, first, chunk);
    for (int depth = first; depth < std::min(first + chunk, total); depth += plan.depth) {
      // Many results share a fragment of an operand.
      std::unordered_map<int, Regs> rows;
      std::unordered_map<int, Regs> columns;
      const Numbering numbering(plan.result.shape);
      const auto fragment = [&](auto& known, const DotOperand& operand, const RegisterTile& source, Element result) {
        const auto [entry, is_new] = known.try_emplace(static_cast<int>(result & ~numbering.mask(operand.depth_axis)));
        if (is_new) entry->second = operand_fragment(e, plan, operand, source, result, depth);
        return entry->second;
      };
      for (const int reg : fragments) {
        const Element result = plan.accumulator.element(reg);
        const Regs left = fragment(rows, plan.a, a_chunk, result);
        const Regs right = fragment(columns, plan.b, b_chunk, result);
        update_fragment(e, plan, left, right, std::span(c).subspan(reg, std::size_t{1} << plan.fragment_bits));
      }
    }
  }
}

}  // namespace

std::vector<int> accumulator_fragments(const DotPlan& plan) {
  const Numbering numbering(plan.result.shape);
  std::vector<int> fragments;
  for (int reg = 0; reg < plan.accumulator.register_count(); reg += 1 << plan.fragment_bits) {
    bool is_padding = false;
    for (int axis = 0; axis < numbering.rank(); ++axis) {
      is_padding = is_padding || numbering.coordinate(plan.accumulator.element(reg), axis) >= plan.result.shape[axis];
    }
    if (!is_padding) fragments.push_back(reg);
  }
  return fragments;
}

Regs operand_fragment(Emitter& e, const DotPlan& plan, const DotOperand& operand, const RegisterTile& source,
                      Element result, int depth) {
  const Numbering numbering(operand.shape);
  const Numbering results(plan.result.shape);
  Element corner = 0;
  for (int axis = 0; axis < numbering.rank(); ++axis) {
    corner |= numbering.element(axis, axis == operand.depth_axis ? depth : results.coordinate(result, axis));
  }
  Regs elements;
  for (int reg = 0; reg < operand.depths.register_count(); ++reg) {
    const Reg element = e.convert(operand.type, source.at(corner ^ operand.layout.element(reg)));
    const int left = operand.shape[operand.depth_axis] - depth - static_cast<int>(operand.depths.element(reg));
    // Padding may hold NaN, so it is selected away on both sides.
    elements.push_back(
        e.select(e.less(e.linear(operand.depths.lanes, e.thread()), left), element, e.constant(operand.type, 0)));
  }
  if (plan.kind == DotPlan::Kind::Fma || operand.type == DType::F64) return elements;
  return elements.size() == 1 ? Regs{e.bitcast(DType::U32, elements[0])} : e.to_memory_form(elements);
}

Regs multiply(Emitter& e, const DotPlan& plan, const DotSource& a, const DotSource& b, Regs accumulator) {
  const int total = plan.a.shape[plan.a.depth_axis];
  const int unrolled = std::min(plan.most_unrolled, e.target.kind == TargetKind::Hip ? kMaxUnrolledOnAmd : INT32_MAX);
  const int steps = std::max(unrolled / (plan.accumulator.register_count() >> plan.fragment_bits), 1);
  const int part = std::max(chunk_depth(plan, a), steps * plan.depth);
  const auto* shared_a = std::get_if<SharedTile>(&a);
  const auto* shared_b = std::get_if<SharedTile>(&b);
  if (total <= part || total % part != 0 || shared_a == nullptr || shared_b == nullptr) {
    multiply_unrolled(e, plan, a, b, total, accumulator);
    return accumulator;
  }
  const std::vector<Builder::Variable> variables = e.declare(accumulator);
  const auto multiply_part = [&](Reg index) {
    const auto part_at = [&](const SharedTile& tile, const DotOperand& operand) {
      return part_of(e, tile, layout::bits_of(Numbering(operand.shape).element(operand.depth_axis, -part)), index);
    };
    const SharedTile left = part_at(*shared_a, plan.a);
    const SharedTile right = part_at(*shared_b, plan.b);
    Regs sums = e.read(variables);
    multiply_unrolled(e, plan, left, right, part, sums);
    e.assign(variables, sums);
  };
  e.loop(e.i32(total / part), multiply_part, 1);
  return e.read(variables);
}

}  // namespace kiln::gpu
