// Products, by way of the matrix unit's emitter.

#include "compiler/gpu/lower/lowering.h"
#include "compiler/gpu/units/mma.h"

namespace kiln::gpu {
namespace {

DotSource source_of(Lowering& l, ir::Value value, const DotOperand& operand) {
  if (l.source[value].home == Home::Shared) return l.shared.at(value);
  return l.tile(value, operand.whole_layout());
}

void mark_read(Lowering& l, ir::Value operand) {
  if (l.source[operand].home == Home::Shared) l.e.mark(l.shared.at(operand).buffer, inst::MemoryEffect::Mode::Read);
}

}  // namespace

void translate(Lowering& l, const block::Mma& mma, const block::Op& op) {
  const DotPlan& plan = *mma.plan;
  const ir::DotOp dot(op);
  const DotSource a = source_of(l, dot.a(), plan.a);
  const DotSource b = source_of(l, dot.b(), plan.b);
  // A barrier that b needs would stand between a's mark and its reads, so a is marked again.
  for (const ir::Value operand : {dot.a(), dot.b(), dot.a()}) mark_read(l, operand);

  const auto initial = [&] { return l.tile(dot.accumulator(), plan.accumulator).regs; };
  if (l.source[op.result()].home != Home::InFlight)
    return l.define(op.result(), {plan.accumulator, multiply(l.e, plan, a, b, initial())});
  const auto accumulator = l.source[dot.accumulator()].home == Home::InFlight
                               ? l.in_flight.at(dot.accumulator())
                               : std::make_shared<Lowering::Accumulator>(Lowering::Accumulator{l.e.declare(initial())});
  accumulator->written = start_multiply(l.e, plan, a, b, accumulator->variables, mma.overwrites);
  l.in_flight[op.result()] = accumulator;
}

void translate(Lowering& l, const block::WaitMma& wait, const block::Op& op) {
  const std::span<const ir::Value> finished = std::span(op.operands).first(op.results.size());
  Regs written;
  for (const ir::Value tile : finished) std::ranges::copy(l.in_flight.at(tile)->written, std::back_inserter(written));
  wait.unit->emitter->wait(l.e, wait.pending, written);
  // The operands were in use until now, whatever barriers have passed since their products started.
  for (const ir::Value operand : op.operands) mark_read(l, operand);
  for (std::size_t i = 0; i < finished.size(); ++i)
    l.define(op.results[i], {l.source[op.results[i]].layout, l.e.read(l.in_flight.at(finished[i])->variables)});
}

}  // namespace kiln::gpu
