#include "compiler/gpu/units/mma.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/analysis/combiner.h"

namespace kiln::gpu {
namespace {

using layout::Numbering;

constexpr int kLongestNarrowSum = 128;
constexpr int kMaxUnrolledOnAmd = 512;  // Its compiler starts all the reads of a straight run first, and then spills.

// How far along k to read at a time: enough for full vectors, and no more, since all of it waits in registers.
int chunk_along_k(const DotPlan& plan, const DotSource& a) {
  const auto* shared = std::get_if<SharedTile>(&a);
  const int element_bytes = size_of(shared != nullptr ? shared->type : plan.a.type);
  const int per_vector =
      plan.unit().is_per_thread() ? std::min(16 / element_bytes, 4 * plan.k_step()) : 32 / element_bytes;
  return std::max(plan.k_step(), per_vector);
}

RegisterTile read_chunk(Emitter& e, const DotOperand& operand, const DotSource& source, int first, int length) {
  if (const auto* tile = std::get_if<RegisterTile>(&source)) return *tile;
  const Numbering numbering(operand.shape);
  Layout layout = operand.layout;
  for (const Element bit : layout::bits_of(numbering.element(operand.k_axis, length - 1) & ~layout.covered())) {
    layout.registers.push_back(bit);
  }
  layout.origin = numbering.element(operand.k_axis, first);
  return load_shared(e, std::get<SharedTile>(source), layout);
}

void update_by_fma(Emitter& e, const DotPlan& plan, const Regs& a, const Regs& b, std::span<Reg> c) {
  c[0] = e.apply(ScalarOp::Fma, plan.result.dtype, {a[0], b[0], c[0]});
}

void update_by_dot4(Emitter& e, const DotPlan& plan, const Regs& a, const Regs& b, std::span<Reg> c) {
  c[0] = e.value(inst::Dot4{plan.a.type == DType::I8, plan.b.type == DType::I8}, {a[0], b[0], c[0]}, DType::I32);
}

void update_by_warp(Emitter& e, const DotPlan& plan, const Regs& a, const Regs& b, std::span<Reg> c) {
  const MatrixInstruction& row = *plan.instruction;
  const int halves = row.has(MatrixInstruction::kInTwoHalves) ? 2 : 1;
  const int scales = plan.scaled ? 1 : 0;  // which end a fragment
  inst::Mma instruction{.unit = row.unit->code,
                        .m = row.m,
                        .n = row.n,
                        .k = row.k / halves,
                        .a_type = plan.a.type,
                        .b_type = plan.b.type,
                        .a_registers = static_cast<int>(a.size()) / halves - scales,
                        .b_registers = static_cast<int>(b.size()) / halves - scales,
                        .is_scaled = plan.scaled.has_value()};
  if (plan.scaled && plan.scaled->has_nibbles) {
    instruction.a_type = instruction.b_type = DType::F4E2M1;
    instruction.k *= 2;
  }
  const bool swaps = row.has(MatrixInstruction::kSwapsOperands);
  if (swaps) std::swap(instruction.a_type, instruction.b_type);
  for (int half = 0; half < halves; ++half) {
    Regs operands;
    const auto append = [&](const Regs& words, std::size_t count) {
      std::ranges::copy(std::span(words).subspan(half * count, count), std::back_inserter(operands));
    };
    append(swaps ? b : a, instruction.a_registers);
    append(swaps ? a : b, instruction.b_registers);
    if (plan.scaled) operands.insert(operands.end(), {a.back(), b.back()});
    for (const Reg sum : c) operands.push_back(plan.sums_narrowly() ? e.constant(plan.result.dtype, 0) : sum);
    const Regs d = e.emit(instruction, std::move(operands), std::vector(c.size(), plan.result.dtype));
    for (std::size_t i = 0; i < c.size(); ++i) c[i] = plan.sums_narrowly() ? e.add(c[i], d[i]) : d[i];
  }
}

// The word of scales for one instruction.
Reg scales_at(Emitter& e, const DotPlan& plan, const DotOperand& operand, const RegisterTile& scales, Element result,
              int k) {
  const Numbering numbering(operand.shape);
  const int outer_axis = 1 - operand.k_axis;
  const Element outer = numbering.element(outer_axis, Numbering(plan.result.shape).coordinate(result, outer_axis));
  const int count = plan.scaled->per_step();
  Regs bytes(4, e.constant(DType::E8M0, 0));
  for (int i = 0; i < count; ++i)
    bytes[i] = scales.at(outer | numbering.element(operand.k_axis, k / plan.k_step() * count + i));
  return e.pack(DType::U32, bytes);
}

// A multiply-add finds an operand in the reuse cache if the one before it took that too. So threads go down one column
// and up the next.
std::vector<int> fragments_in_order(const DotPlan& plan) {
  std::vector<int> fragments = accumulator_fragments(plan);
  if (!plan.unit().is_per_thread()) return fragments;
  const Numbering numbering(plan.result.shape);
  std::map<Element, std::vector<int>> columns;
  for (const int reg : fragments)
    columns[plan.accumulator.element(reg) & ~numbering.mask(plan.b.k_axis)].push_back(reg);
  fragments.clear();
  for (bool is_upwards = false; auto& [corner, column] : columns) {
    if (std::exchange(is_upwards, !is_upwards)) std::ranges::reverse(column);
    fragments.insert(fragments.end(), column.begin(), column.end());
  }
  return fragments;
}

// The step that starts at `k`, of operands that are in registers.
void multiply_step(Emitter& e, const DotPlan& plan, const DotSources& sources, int k, Regs& c) {
  // Many results share a fragment of an operand.
  std::unordered_map<int, Regs> rows;
  std::unordered_map<int, Regs> columns;
  const Numbering numbering(plan.result.shape);
  const auto fragment = [&](auto& known, const DotOperand& operand, const DotSource& source, Element result) {
    const auto [entry, is_new] = known.try_emplace(static_cast<int>(result & ~numbering.mask(operand.k_axis)));
    if (is_new) entry->second = operand_fragment(e, plan, operand, std::get<RegisterTile>(source), result, k);
    return entry->second;
  };
  for (const int reg : fragments_in_order(plan)) {
    const Element result = plan.accumulator.element(reg);
    Regs left = fragment(rows, plan.a, sources.a, result);
    Regs right = fragment(columns, plan.b, sources.b, result);
    if (plan.scaled) {
      left.push_back(scales_at(e, plan, plan.scaled->a, sources.a_scales, result, k));
      right.push_back(scales_at(e, plan, plan.scaled->b, sources.b_scales, result, k));
    }
    plan.unit().emitter->update(e, plan, left, right, std::span(c).subspan(reg, std::size_t{1} << plan.fragment_bits));
  }
}

// As a `PendingStep` holds them.
Regs words_of_step(Emitter& e, const DotOperand& operand, const DotSource& chunk, int k) {
  const Element corner = Numbering(operand.shape).element(operand.k_axis, k);
  Regs elements;
  for (int reg = 0; reg < operand.layout.register_count(); ++reg)
    elements.push_back(e.convert(operand.type, std::get<RegisterTile>(chunk).at(corner ^ operand.layout.element(reg))));
  return e.to_memory_form(elements);
}

// Multiplies the first `total` positions along k.
void multiply_unrolled(Emitter& e, const DotPlan& plan, const DotSources& sources, int total, Regs& c,
                       const PendingStep* pending) {
  const int length = chunk_along_k(plan, sources.a);
  for (int first = 0; first < total; first += length) {
    const DotSources chunk{read_chunk(e, plan.a, sources.a, first, length),
                           read_chunk(e, plan.b, sources.b, first, length), sources.a_scales, sources.b_scales};
    if (pending != nullptr && first == 0) multiply_pending(e, plan, *pending, c);
    for (int k = first; k < std::min(first + length, total); k += plan.k_step()) {
      if (pending == nullptr || k + plan.k_step() < total) {
        multiply_step(e, plan, chunk, k, c);
      } else {
        e.assign(pending->a, words_of_step(e, plan.a, chunk.a, k));
        e.assign(pending->b, words_of_step(e, plan.b, chunk.b, k));
      }
    }
  }
}

// For an asynchronous unit that sums narrowly: each short run starts from zero, and is waited for and added.
Regs multiply_in_short_runs(Emitter& e, const DotPlan& plan, const DotSources& sources, Regs accumulator) {
  const MmaEmitter& emitter = *plan.unit().emitter;
  Accumulator product{Variables(accumulator.size())};
  const int total = plan.a.shape[plan.a.k_axis];
  for (int begin = 0; begin < total; begin += kLongestNarrowSum) {
    for (const int first : accumulator_fragments(plan)) {
      const int end = first + fragment_registers(e, plan);
      for (int reg = first; reg < end; ++reg) product.variables[reg] = {e.value(inst::Declare{}, {}, DType::F32)};
      const MmaPart run{.fragments = {first},
                        .k_begin = begin,
                        .k_end = std::min(begin + kLongestNarrowSum, total),
                        .overwrites = true};
      emitter.start(e, plan, sources, product, run);
      emitter.wait(e, nullptr, 0, product.written);
      for (int reg = first; reg < end; ++reg) {
        const Reg sum = e.read(product.variables[reg]);
        accumulator[reg] = e.constant_of(accumulator[reg]) == Bits{0} ? sum : e.add(accumulator[reg], sum);
      }
    }
  }
  return accumulator;
}

}  // namespace

const MmaEmitter kFmaEmitter{.update = update_by_fma};
const MmaEmitter kDot4Emitter{.update = update_by_dot4};
const MmaEmitter kWarpEmitter{.update = update_by_warp};

int fragment_registers(const Emitter& e, const DotPlan& plan) {
  return plan.instruction->m * plan.n / (plan.unit().warps * e.target.wave_width);
}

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
                      Element result, int k) {
  const Numbering numbering(operand.shape);
  const Numbering results(plan.result.shape);
  Element corner = 0;
  for (int axis = 0; axis < numbering.rank(); ++axis) {
    corner |= numbering.element(axis, axis == operand.k_axis ? k : results.coordinate(result, axis));
  }
  Regs elements;
  for (int reg = 0; reg < operand.k_positions.register_count(); ++reg) {
    const Reg element = e.convert(operand.type, source.at(corner ^ operand.layout.element(reg)));
    const int left = operand.shape[operand.k_axis] - k - static_cast<int>(operand.k_positions.element(reg));
    // Padding may hold NaN, so it is selected away on both sides.
    elements.push_back(
        e.select(e.less(e.linear(operand.k_positions.lanes, e.thread()), left), element, e.constant(operand.type, 0)));
  }
  if (plan.k_step() == 1 || operand.type == DType::F64) return elements;
  return elements.size() == 1 ? Regs{e.bitcast(DType::U32, elements[0])} : e.to_memory_form(elements);
}

void start_multiply(Emitter& e, const DotPlan& plan, const DotSources& sources, Accumulator& accumulator,
                    bool overwrites) {
  plan.unit().emitter->start(e, plan, sources, accumulator,
                             {.fragments = accumulator_fragments(plan),
                              .k_begin = 0,
                              .k_end = plan.a.shape[plan.a.k_axis],
                              .overwrites = overwrites});
}

PendingStep no_pending_step(Emitter& e, const DotPlan& plan) {
  const auto declare = [&](const DotOperand& operand, Bits value) {
    return e.declare(e.to_memory_form(Regs(operand.layout.register_count(), e.constant(operand.type, value))));
  };
  return {declare(plan.a, *identity_of(ScalarOp::Add, plan.a.type)), declare(plan.b, 0)};  // -0 keeps a sum's sign.
}

void multiply_pending(Emitter& e, const DotPlan& plan, const PendingStep& pending, Regs& accumulator) {
  const auto tile = [&](const DotOperand& operand, const Variables& words) {
    return RegisterTile{operand.layout, e.from_memory_form(operand.type, e.read(words))};
  };
  multiply_step(e, plan, {tile(plan.a, pending.a), tile(plan.b, pending.b)}, 0, accumulator);
}

Regs multiply(Emitter& e, const DotPlan& plan, const DotSources& sources, Regs accumulator,
              const PendingStep* pending) {
  if (plan.unit().is_asynchronous) return multiply_in_short_runs(e, plan, sources, std::move(accumulator));
  const int total = plan.a.shape[plan.a.k_axis];
  const int unrolled = std::min(plan.most_unrolled, e.target.kind == TargetKind::Hip ? kMaxUnrolledOnAmd : INT32_MAX);
  const int steps = std::max(unrolled / (plan.accumulator.register_count() >> plan.fragment_bits), 1);
  const int part = std::max(chunk_along_k(plan, sources.a), steps * plan.k_step());
  const auto* shared_a = std::get_if<SharedTile>(&sources.a);
  const auto* shared_b = std::get_if<SharedTile>(&sources.b);
  if (total <= part || total % part != 0 || shared_a == nullptr || shared_b == nullptr || plan.scaled) {
    multiply_unrolled(e, plan, sources, total, accumulator, pending);
    return accumulator;
  }
  const Variables variables = e.declare(accumulator);
  const auto multiply_part = [&](Reg index) {
    const auto part_at = [&](const SharedTile& tile, const DotOperand& operand) {
      return part_of(e, tile, layout::bits_of(Numbering(operand.shape).element(operand.k_axis, -part)), index);
    };
    const SharedTile left = part_at(*shared_a, plan.a);
    const SharedTile right = part_at(*shared_b, plan.b);
    Regs partial = e.read(variables);
    multiply_unrolled(e, plan, {left, right}, part, partial, pending);
    e.assign(variables, partial);
  };
  e.loop(e.i32(total / part), multiply_part, 1);
  return e.read(variables);
}

}  // namespace kiln::gpu
