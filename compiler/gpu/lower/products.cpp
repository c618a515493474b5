// Products, by way of the matrix unit's emitter.

#include "compiler/gpu/lower/lowering.h"
#include "compiler/gpu/units/mma.h"
#include "compiler/gpu/units/tcgen05.h"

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

void begin_lagging(Lowering& l, const block::Op& loop) {
  for (const block::Op& op : loop.body().ops) {
    if (const auto* mma = op.as<block::Mma>(); mma != nullptr && mma->lags)
      l.pending[&op] = no_pending_step(l.e, *mma->plan);
  }
}

void end_lagging(Lowering& l, const block::Op& loop) {
  const std::vector<ir::Value>& yields = loop.body().yields;
  for (const block::Op& op : loop.body().ops) {
    if (!l.pending.contains(&op)) continue;
    const ir::Value result = loop.results[std::ranges::find(yields, op.result()) - yields.begin()];
    RegisterTile sums = l.tile(result);
    multiply_pending(l.e, *op.as<block::Mma>()->plan, l.pending.at(&op), sums.regs);
    l.define(result, sums);
  }
}

void translate(Lowering& l, const block::Mma& mma, const block::Op& op) {
  const DotPlan& plan = *mma.plan;
  const ir::DotOp dot(op);
  DotSources sources{source_of(l, dot.a(), plan.a), source_of(l, dot.b(), plan.b)};
  if (plan.scaled) {
    sources.a_scales = l.tile(dot.a_scales(), plan.scaled->a.whole_layout());
    sources.b_scales = l.tile(dot.b_scales(), plan.scaled->b.whole_layout());
  }
  // A barrier that b needs would stand between a's mark and its reads, so a is marked again.
  for (const ir::Value operand : {dot.a(), dot.b(), dot.a()}) mark_read(l, operand);

  if (needs_keeping(l, op) && !l.kept_live.contains(&op))
    l.e.emit(inst::Fence{inst::Fence::Kind::Liveness}, words_of_a(l, plan, dot.a()));
  const auto initial = [&] { return l.tile(dot.accumulator(), plan.accumulator).regs; };
  const PendingStep* pending = mma.lags ? &l.pending.at(&op) : nullptr;
  if (!is_in_flight(l.source[op.result()].home))
    return l.define(op.result(), {plan.accumulator, multiply(l.e, plan, sources, initial(), pending)});
  std::shared_ptr<Lowering::InFlight>& sums = l.in_flight[op.result()];
  if (is_in_flight(l.source[dot.accumulator()].home)) {
    sums = l.in_flight.at(dot.accumulator());
  } else if (sums != nullptr) {  // A loop carries it.
    plan.unit().emitter->assign(l.e, plan, sums->accumulator, initial());
  } else {
    const bool needs_values = !mma.overwrites || plan.unit().sums_in == Home::InFlight;
    sums = new_accumulator(l, plan, needs_values ? std::optional(initial()) : std::nullopt);
  }
  start_multiply(l.e, plan, sources, sums->accumulator, mma.overwrites);
}

void translate(Lowering& l, const block::ReadyOperand& ready, const block::Op& op) {
  ready.plan->unit().emitter->ready(l.e, words_of_a(l, *ready.plan, op.source()));
}

void translate(Lowering& l, const block::WaitMma& wait, const block::Op& op) {
  const std::span<const ir::Value> finished = std::span(op.operands).first(op.results.size());
  Regs written;
  for (const ir::Value tile : finished)
    std::ranges::copy(l.in_flight.at(tile)->accumulator.written, std::back_inserter(written));
  wait.unit->emitter->wait(l.e, l.tensor_memory ? &*l.tensor_memory : nullptr, wait.pending, written);
  // The operands were in use until now, whatever barriers have passed since their products started.
  for (const ir::Value operand : op.operands) mark_read(l, operand);
  for (std::size_t i = 0; i < finished.size(); ++i) {
    const auto& [plan, accumulator] = *l.in_flight.at(finished[i]);
    l.define(op.results[i], {l.source[op.results[i]].layout, wait.unit->emitter->read(l.e, *plan, accumulator)});
  }
}

void translate(Lowering& l, const block::AllocateTensorMemory& allocate, const block::Op& /*op*/) {
  l.tensor_memory = allocate_tensor_memory(l.e, allocate.columns);
}

void translate(Lowering& l, const block::FreeTensorMemory& /*free*/, const block::Op& /*op*/) {
  free_tensor_memory(l.e, *l.tensor_memory);
}

std::shared_ptr<Lowering::InFlight> new_accumulator(Lowering& l, const DotPlan& plan,
                                                    const std::optional<Regs>& initial) {
  auto sums = std::make_shared<Lowering::InFlight>(Lowering::InFlight{
      &plan, {.memory = l.tensor_memory ? &*l.tensor_memory : nullptr, .column = plan.first_column}});
  if (initial) plan.unit().emitter->assign(l.e, plan, sums->accumulator, *initial);
  return sums;
}

}  // namespace kiln::gpu
