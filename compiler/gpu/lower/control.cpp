// Branches, loops and roles, and a block's place in the grid.

#include "compiler/gpu/lower/lowering.h"
#include "compiler/gpu/units/mma.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {
namespace {

void run_role(Lowering& l, const block::Role& role, const block::Region& region, int launch_registers) {
  Emitter& e = l.e;
  if (role.registers > 0) e.emit(inst::SetRegisters{role.registers, role.registers > launch_registers});
  e.when(role.is_one_thread ? e.equal(e.thread(), role.first_warp * e.target.wave_width) : e.boolean(true),
         [&] { l.lower(region); });
}

Regs run_roles_from(Lowering& l, const block::Op& op, std::size_t first) {
  const block::Specialize& specialize = *op.as<block::Specialize>();
  if (first == specialize.roles.size()) return {};
  const auto run_own = [&] {
    run_role(l, specialize.roles[first], op.regions[first], specialize.launch_registers);
    return Regs{};
  };
  return l.e.branch(l.e.less_equal(specialize.roles[first].first_warp, l.e.warp()), run_own,
                    [&] { return run_roles_from(l, op, first + 1); });
}

// Runs `trip` for each index below `count`, until it has made `goes_on` false.
void loop_while(Emitter& e, Reg count, Builder::Variable goes_on, const std::function<void(Reg)>& trip) {
  const Reg end = e.convert(e.range(count).fits(DType::I32) ? DType::I32 : DType::I64, count);
  const Builder::Variable index = e.declare(e.constant(e.type_of(end), 0));
  const Builder::Variable is_running = e.declare(e.less(0, end));
  e.loop_while(is_running, [&] {
    const Reg now = e.assume(e.read(index), {0, std::max<std::int64_t>(e.range(end).max, 1) - 1});
    trip(e.convert(e.type_of(count), now));
    e.assign(index, e.add(now, 1));
    e.assign(is_running, e.bit_and(e.read(goes_on), e.less(e.add(now, 1), end)));
  });
}

}  // namespace

void translate(Lowering& l, const ir::If& /*branch*/, const block::Op& op) {
  const ir::IfOp branch(op);
  const auto run = [&](const block::Region& region) {
    l.lower(region);
    return l.flatten(region.yields, op.results);
  };
  l.define_all(op.results, l.e.branch(
                               l.scalar(branch.condition()), [&] { return run(branch.then()); },
                               [&] { return run(branch.otherwise()); }));
}

void translate(Lowering& /*l*/, const ir::Parallel& /*parallel*/, const block::Op& /*op*/) {
  bug("the tiles have not been scheduled");
}

void translate(Lowering& l, const block::For& kind, const block::Op& op) {
  Emitter& e = l.e;
  const ir::LoopOp loop(op);
  // The loop itself never reads or assigns an accumulator that is in flight.
  std::vector<ir::Value> carried;
  std::vector<ir::Value> next;
  std::vector<ir::Value> results;
  Variables variables;
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    const Regs initial = l.tile(loop.init(i), l.source.layout_of(op.results[i])).regs;
    if (is_in_flight(l.source[op.results[i]].home)) {
      const block::Op& product = *std::ranges::find(op.body().ops, std::vector{loop.next(i)}, &block::Op::results);
      l.in_flight[op.results[i]] = l.in_flight[loop.carried(i)] = l.in_flight[loop.next(i)] =
          new_accumulator(l, *product.as<block::Mma>()->plan, initial);
      continue;
    }
    const Variables own = e.declare(initial);
    carried.push_back(loop.carried(i));
    next.push_back(loop.next(i));
    results.push_back(op.results[i]);
    variables.insert(variables.end(), own.begin(), own.end());
  }
  const auto trip = [&](Reg index) {
    l.define(loop.index(), index);
    l.define_all(carried, e.read(variables));
    l.lower(op.body());
    e.assign(variables, l.flatten(next, carried));
  };
  const Regs held = held_operands(l, op.body());
  begin_lagging(l, op);
  if (kind.leaves_early) {
    loop_while(e, l.scalar(loop.count()), variables.back(), trip);
  } else {
    e.loop(l.scalar(loop.count()), trip, kind.may_unroll ? 0 : 1);
  }
  e.position = op.position;
  if (!held.empty()) e.emit(inst::Fence{inst::Fence::Kind::Liveness}, held);
  l.define_all(results, e.read(variables));
  end_lagging(l, op);
}

void translate(Lowering& l, const block::StridedFor& /*loop*/, const block::Op& op) {
  Regs bounds;
  for (const ir::Value operand : op.operands) bounds.push_back(l.scalar(operand));
  const auto trip = [&](Reg index) {
    l.define(ir::LoopOp(op).index(), index);
    l.lower(op.body());
  };
  l.e.loop(bounds[0], bounds[1], bounds[2], trip, 1);
}

void translate(Lowering& l, const block::Specialize& /*specialize*/, const block::Op& op) { run_roles_from(l, op, 0); }

void translate(Lowering& l, const block::GridIndex& index, const block::Op& op) {
  const Reg value =
      index.kind == inst::Index::Kind::BlockX ? l.e.block_x() : l.e.value(inst::Index{index.kind}, {}, DType::I32);
  l.define(op.result(),
           index.kind == inst::Index::Kind::Thread ? l.e.assume(value, {0, l.source.launch.threads - 1}) : value);
}

void translate(Lowering& l, const block::Ticket& /*ticket*/, const block::Op& op) {
  Emitter& e = l.e;
  l.define(op.result(), e.value(inst::Atomic{}, {l.scalar(op.source()), e.equal(e.thread(), 0), e.i32(1)}, DType::I32));
}

// Of a copy, because an equal expression elsewhere would share the register.
void translate(Lowering& l, const block::Assume& assume, const block::Op& op) {
  const Reg value = l.scalar(op.source());
  l.define(op.result(), l.e.constant_of(value)
                            ? value
                            : l.e.assume(l.e.assume(l.e.declare(value).reg, l.e.range(value)), assume.range));
}

}  // namespace kiln::gpu
