#include "compiler/gpu/schedule/resources.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/gpu/lower/emit/convert.h"

namespace kiln::gpu {
namespace {

constexpr int kBookkeepingRegisters = 32;
constexpr int kStagingRegisters = 32;  // for the rows' addresses and masks

std::int64_t operand_bytes(const Plan& plan) {
  std::int64_t most = 0;
  for (const auto& [op, dot] : plan.dots) {
    most = std::max(most, ir::Type{dot.a.type, dot.a.shape}.elements() * size_of(dot.a.type) +
                              ir::Type{dot.b.type, dot.b.shape}.elements() * size_of(dot.b.type));
  }
  return most;
}

// The most that the results of products take at once.
double accumulator_registers(const Plan& plan, const Demands& demands) {
  std::unordered_map<const ir::Op*, double> held;
  double always = 0;
  double now = 0;
  double most = 0;
  for (const ir::Op* op : demands.products) {
    const PlannedDot& dot = plan.dots.at(op);
    for (const ir::Op* earlier : dot.used_up) now -= std::exchange(held[earlier], 0);
    const double own = share_in_shape(dot) * dot.accumulator.register_count() * size_of(dot.result.dtype) / 4;
    if (dot.start == PlannedDot::Start::Zero) now += held[op] = own;
    if (dot.start == PlannedDot::Start::Elsewhere) always += own;
    // ptxas starts many of a warp's instructions before it adds the result of any.
    if (dot.sums_narrowly()) always += dot.unit().is_asynchronous ? dot.n / 2.0 : own;
    most = std::max(most, now);
  }
  return always + most;
}

// In registers, of the results that become another product's operand.
int largest_used_up(const Plan& plan) {
  int most = 0;
  for (const auto& [op, dot] : plan.dots) {
    for (const ir::Op* earlier : dot.used_up) most = std::max(most, plan.dots.at(earlier).accumulator.register_count());
  }
  return most;
}

// An operand that stays throughout a loop lies beside all the others. The rest are there for one product at a time.
std::int64_t staged_operand_bytes(const Plan& plan) {
  std::unordered_set<ir::Value> lasting;
  std::int64_t always = 0;
  std::int64_t most = 0;
  for (const auto& [op, dot] : plan.dots) {
    std::int64_t own = 0;
    for (const PlannedDot::SharedOperand& operand : dot.shared_operands) {
      if (!operand.outlasts_loop && plan.pipelined(operand.tile) == nullptr) own += operand.bytes;
      if (operand.outlasts_loop && lasting.insert(operand.tile).second) always += operand.bytes;
    }
    most = std::max(most, own);
  }
  return always + most;
}

// With plain loads, operands and their addresses wait in registers on their way to shared memory.
int staging_registers(const Plan& plan, const Demands& demands) {
  const int threads = plan.threads.count();
  if (plan.pipelines.empty()) return static_cast<int>(operand_bytes(plan) / 4 / threads);
  if (copies_asynchronously(plan, demands)) return 0;
  return demands.is_aligned ? stage_bytes(plan) / 3 / threads + kStagingRegisters : stage_bytes(plan) * 2 / 5 / threads;
}

}  // namespace

double share_in_shape(const DotPlan& dot) {
  const layout::Numbering numbering(dot.result.shape);
  return static_cast<double>(dot.result.elements()) / std::ldexp(1.0, numbering.bits());
}

int stage_bytes(const Plan& plan) {
  int permanent = 0;
  int temporary = 0;
  for (const auto& [loop, pipeline] : plan.pipelines) {
    if (pipeline.engine->is_bulk) permanent += pipeline.stage_bytes;
    if (!pipeline.engine->is_bulk) temporary = std::max(temporary, pipeline.stage_bytes);
  }
  return permanent + temporary;
}

int lasting_buffer_bytes(const Plan& plan, const Target& target) {
  if (!plan.has_producer()) return 0;
  return 2 * bulk_engine(target)->store_piece_bytes * plan.schedule.warps + (plan.held ? plan.held->stage_bytes : 0);
}

// A change of layout outside a loop takes the place of a ring that the block's own threads fill.
std::int64_t estimate_shared_bytes(const Plan& plan, const Demands& demands, const Target& target) {
  const std::int64_t rings = std::int64_t{stage_bytes(plan)} * plan.schedule.stages;
  const std::int64_t in_loops = staged_operand_bytes(plan) + demands.strip_mined_bytes;
  const std::int64_t exchange = std::min<std::int64_t>(demands.exchanged_bytes, most_exchange_bytes(target));
  if (plan.has_producer()) return rings + lasting_buffer_bytes(plan, target) + in_loops;
  return std::max(rings + in_loops, exchange);
}

bool copies_asynchronously(const Plan& plan, const Demands& demands) {
  return !plan.pipelines.empty() && plan.pipelines.begin()->second.engine->is_asynchronous && demands.is_aligned;
}

int estimate_registers(const Plan& plan, const Demands& demands) {
  double operand_registers = 0;  // of one product at a time
  for (const ir::Op* op : demands.products) {
    const PlannedDot& dot = plan.dots.at(op);
    operand_registers = std::max<double>(operand_registers, dot.a_registers);
    if (dot.unit().reads_shared) continue;
    const int buffered = dot.unit().is_per_thread() ? 3 : 2;  // steps along k
    const int of_a = dot.a.layout.register_count() * size_of(dot.a.type);
    const int of_b = dot.b.layout.register_count() * size_of(dot.b.type);
    // The fragments of a warp's longer side stream past those of its shorter one.
    const int step_bytes = dot.unit().is_per_thread() ? of_a + of_b : std::min(of_a + of_b, 2 * std::min(of_a, of_b));
    operand_registers = std::max(operand_registers, buffered * step_bytes / 4.0);
  }
  // The first product's A is wanted again while the second still reads its own.
  if (plan.looks_ahead()) operand_registers += plan.dots.at(demands.products[0]).a_registers / 2.0;
  const auto words = static_cast<double>(demands.products.empty() ? demands.peak_words : demands.largest_words);
  const double constants = static_cast<double>(demands.constant_words) / plan.threads.count();
  const double registers =
      std::max(accumulator_registers(plan, demands) + operand_registers + constants, words / plan.threads.count());
  return static_cast<int>(std::min(registers, 1e6)) + kBookkeepingRegisters;
}

int estimate_peak_registers(const Plan& plan, const Demands& demands, const Target& target) {
  const int threads = plan.threads.count();
  int wanted = estimate_registers(plan, demands);
  // AMD's compiler keeps a result whole while it makes the next product's operand of it.
  if (target.kind == TargetKind::Hip) wanted += largest_used_up(plan) / 2;
  // A scan holds its tile beside the prefixes of its parts, and in a loop or without vectors the addresses of both too.
  if (plan.has_across && (!plan.looks_back() || demands.moves_lone_elements))
    wanted += static_cast<int>(2 * demands.peak_words / threads);
  wanted += staging_registers(plan, demands);
  // With no tensor cores to weave it into, the work between products is done on whole tiles too. Those that are on
  // their way from memory are among them.
  const auto is_by_fma = [](const auto& dot) { return dot.second.unit().is_per_thread(); };
  if (plan.dots.size() > 1 && std::ranges::all_of(plan.dots, is_by_fma))
    wanted = std::max(wanted, static_cast<int>(demands.peak_words * 5 / 4 / threads));
  return wanted;
}

}  // namespace kiln::gpu
