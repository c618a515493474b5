// `print`, `assert` and `require`.

#include "compiler/gpu/lower/lowering.h"

namespace kiln::gpu {

// Scalars share one line. Each element of a tile gets its own, after its coordinates.
void translate(Lowering& l, const ir::Print& print, const block::Op& op) {
  Emitter& e = l.e;
  const inst::Print line{print.text};
  if (op.operands.empty() || l.source[op.source()].type.is_scalar()) {
    const Regs scalars = l.flatten(op.operands, op.operands);
    return e.when(e.bit_and(l.guard(op), e.equal(e.thread(), 0)), [&] { e.emit(line, scalars); });
  }
  const ir::Shape& shape = l.source[op.source()].type.shape;
  const RegisterTile tile = l.tile(op.source(), op.layout);
  const Reg prints = e.bit_and(l.guard(op), e.is_owner(tile.layout));
  for (int reg = 0; reg < tile.layout.register_count(); ++reg) {
    Regs values;
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      values.push_back(e.coordinate(tile.layout, layout::Numbering(shape), axis, reg));
    values.push_back(tile.regs[reg]);
    e.when(e.bit_and(prints, e.is_in_shape(shape, tile.layout, reg)), [&] { e.emit(line, values); });
  }
}

void translate(Lowering& l, const block::Check& check, const block::Op& op) {
  Emitter& e = l.e;
  const RegisterTile holds = l.tile(op.source(), op.layout);
  Reg fails = e.boolean(false);
  for (int reg = 0; reg < holds.layout.register_count(); ++reg) {
    const Reg is_false = e.apply(ScalarOp::Not, DType::Bool, {holds.regs[reg]});
    fails = e.bit_or(fails, e.bit_and(is_false, e.is_in_shape(l.source[op.source()].type.shape, holds.layout, reg)));
  }
  const Reg is_owner = e.is_owner(holds.layout);
  fails = e.bit_and(e.bit_and(l.guard(op), fails), is_owner);
  if (!check.code) return e.when(fails, [&] { e.emit(inst::Trap{check.message}); });
  const Reg word = l.argument(l.source.host.formula().input({Input::Kind::FailureWord}));
  e.emit(inst::Store{.coherent = true}, {word, fails, e.constant(DType::U64, *check.code)});
}

}  // namespace kiln::gpu
