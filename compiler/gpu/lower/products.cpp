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

// The product finds these again, since the builder shares equal instructions.
Regs words_of_a(Lowering& l, const DotPlan& plan, ir::Value value) {
  const RegisterTile a = l.tile(value, plan.a.whole_layout());
  Regs words;
  for (int k = 0; k < plan.a.shape[plan.a.k_axis]; k += plan.k_step()) {
    for (const int first : accumulator_fragments(plan))
      std::ranges::copy(operand_fragment(l.e, plan, plan.a, a, plan.accumulator.element(first), k),
                        std::back_inserter(words));
  }
  return words;
}

// See `keep_live` in cuda_async.h.
bool needs_keeping(const Lowering& l, const block::Op& op) {
  const auto* mma = op.as<block::Mma>();
  return mma != nullptr && mma->repeats_a && mma->plan->unit().is_asynchronous &&
         l.source[ir::DotOp(op).a()].home == Home::Registers;
}

}  // namespace

Regs held_operands(Lowering& l, const block::Region& body) {
  Regs words;
  for (const block::Op& op : body.ops) {
    if (!needs_keeping(l, op) || l.tile(ir::DotOp(op).a()).regs.empty()) continue;
    l.kept_live.insert(&op);
    std::ranges::copy(words_of_a(l, *op.as<block::Mma>()->plan, ir::DotOp(op).a()), std::back_inserter(words));
  }
  return words;
}

void translate(Lowering& l, const block::Mma& mma, const block::Op& op) {
  const DotPlan& plan = *mma.plan;
  const ir::DotOp dot(op);
  const DotSource a = source_of(l, dot.a(), plan.a);
  const DotSource b = source_of(l, dot.b(), plan.b);
  // A barrier that b needs would stand between a's mark and its reads, so a is marked again.
  for (const ir::Value operand : {dot.a(), dot.b(), dot.a()}) mark_read(l, operand);

  if (needs_keeping(l, op) && !l.kept_live.contains(&op))
    l.e.emit(inst::Fence{inst::Fence::Kind::Liveness}, words_of_a(l, plan, dot.a()));
  const auto initial = [&] { return l.tile(dot.accumulator(), plan.accumulator).regs; };
  if (l.source[op.result()].home != Home::InFlight)
    return l.define(op.result(), {plan.accumulator, multiply(l.e, plan, a, b, initial())});
  std::shared_ptr<Lowering::Accumulator>& accumulator = l.in_flight[op.result()];
  if (l.source[dot.accumulator()].home == Home::InFlight) {
    accumulator = l.in_flight.at(dot.accumulator());
  } else if (accumulator != nullptr) {  // A loop carries it.
    l.e.assign(accumulator->variables, initial());
  } else {
    accumulator = std::make_shared<Lowering::Accumulator>(Lowering::Accumulator{l.e.declare(initial())});
  }
  accumulator->written = start_multiply(l.e, plan, a, b, accumulator->variables, mma.overwrites);
}

void translate(Lowering& l, const block::ReadyOperand& ready, const block::Op& op) {
  ready.plan->unit().emitter->ready(l.e, words_of_a(l, *ready.plan, op.source()));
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
