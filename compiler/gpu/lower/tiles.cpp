// Arithmetic on tiles, and their moves within a block.

#include <fmt/core.h>

#include "compiler/gpu/lower/emit/convert.h"
#include "compiler/gpu/lower/emit/divide.h"
#include "compiler/gpu/lower/lowering.h"
#include "compiler/ir/assembly.h"
#include "compiler/layout/views.h"

namespace kiln::gpu {
namespace {

using layout::Numbering;
using Mode = inst::MemoryEffect::Mode;

SharedTile allocate_result(Lowering& l, const block::Op& op) {
  const block::ValueInfo& result = l.source[op.result()];
  return l.shared[op.result()] =
             allocate_tile(l.e, result.type.dtype, result.shared, fmt::format("the tile at line {}", op.position.line));
}

void store_in(Lowering& l, const SharedTile& destination, ir::Value tile, const Layout& layout) {
  store_shared(l.e, destination, l.tile(tile, layout), l.e.is_owner(layout));
}

void load_result(Lowering& l, const SharedTile& from, const block::Op& op) {
  l.e.mark(from.buffer, Mode::Read);
  l.define(op.result(), load_shared(l.e, from, l.source[op.result()].layout));
}

// The parts of one tile never overlap, so their writes count as one site and need no barrier between them.
void mark_part_written(Emitter& e, const SharedTile& tile) {
  e.emit(inst::MemoryEffect{.resource = tile.buffer, .mode = Mode::Write, .site = tile.buffer});
}

SharedTile part_at_step(Lowering& l, const block::Op& op, int axis, ir::Value part) {
  const ir::Shape& whole = l.source[op.source()].type.shape;
  const ir::Shape& shape = l.source[part].type.shape;
  const std::vector<Element> steps = layout::bits_of(Numbering(whole).element(axis, -shape[axis]));
  const Reg step = l.e.convert(DType::I32, l.scalar(op.operands.back()));
  return view_of(l.e, part_of(l.e, l.shared.at(op.source()), steps, step), layout::broadcast_view(whole, shape));
}

bool goes_through_f32(DType from, DType to) {
  return to == DType::F32 || ((from == DType::I8 || from == DType::U8) && (to == DType::F16 || to == DType::BF16));
}

// On NVIDIA, unpacking a byte and converting it take the slowest units. One dp4a instead adds the byte to the low bits
// of a float whose last place is worth 1.
Reg to_f32(Emitter& e, Reg value) {
  constexpr double kBias = 3 << 22;
  const bool has_dp4a = e.target.kind == TargetKind::Cuda && e.target.has(Feature::Dot4);
  const auto [field, offset] = e.split_offset(value);
  const std::optional<Builder::Byte> byte =
      has_dp4a && size_of(e.type_of(value)) >= (offset != 0 ? 4 : 1) ? e.as_byte(field) : std::nullopt;
  if (!byte) return e.convert(DType::F32, value);
  const Reg bias = e.constant(DType::I32, from_double(DType::F32, kBias));
  const Reg biased = e.value(inst::Dot4{.a_signed = byte->is_signed, .b_signed = false},
                             {byte->word, e.constant(DType::U32, Bits{1} << 8 * byte->part), bias}, DType::I32);
  return e.add(e.bitcast(DType::F32, biased),
               e.constant(DType::F32, from_double(DType::F32, static_cast<double>(offset) - kBias)));
}

}  // namespace

void translate(Lowering& l, const ir::Literal& literal, const block::Op& op) {
  l.define(op.result(), l.e.constant(l.source[op.result()].type.dtype, literal.value));
}

void translate(Lowering& l, const ir::Iota& /*iota*/, const block::Op& op) {
  const block::ValueInfo& info = l.source[op.result()];
  const Numbering numbering(info.type.shape);
  RegisterTile result{info.layout};
  for (int reg = 0; reg < info.layout.register_count(); ++reg)
    result.regs.push_back(l.e.coordinate(info.layout, numbering, 0, reg));
  l.define(op.result(), result);
}

void translate(Lowering& l, const ir::Elementwise& elementwise, const block::Op& op) {
  const DType type = l.source[op.result()].type.dtype;
  RegisterTile result{l.source[op.result()].layout};
  std::vector<Regs> operands;
  for (const ir::Value operand : op.operands) operands.push_back(l.tile(operand, result.layout).regs);
  if (elementwise.op == ScalarOp::Asm &&
      !ir::is_for(l.source.kernel.assemblies[elementwise.assembly].target, l.e.target))
    return l.define(op.result(), {result.layout, operands[0]});
  if (elementwise.op == ScalarOp::Div && type == DType::F32)
    return l.define(op.result(), {result.layout, divide(l.e, operands[0], operands[1])});
  for (int reg = 0; reg < result.layout.register_count(); ++reg) {
    Regs arguments;
    for (const Regs& operand : operands) arguments.push_back(operand[reg]);
    if (elementwise.op == ScalarOp::Asm) {
      result.regs.push_back(l.e.value(inst::Asm{l.source.kernel.assemblies[elementwise.assembly]}, arguments, type));
      continue;
    }
    const bool makes_float = elementwise.op == ScalarOp::Convert && goes_through_f32(l.e.type_of(arguments[0]), type);
    result.regs.push_back(makes_float ? l.e.convert(type, to_f32(l.e, arguments[0]))
                                      : l.e.apply(elementwise.op, type, std::move(arguments)));
  }
  l.define(op.result(), result);
}

void translate(Lowering& l, const block::View& view, const block::Op& op) {
  const block::ValueInfo& result = l.source[op.result()];
  if (result.home == Home::Shared) {
    l.shared[op.result()] = view_of(l.e, l.shared.at(op.source()), view.view);
  } else {
    l.define(op.result(), {result.layout, l.tile(op.source(), layout::pull_back(result.layout, view.view)).regs});
  }
}

void translate(Lowering& l, const block::Convert& /*conversion*/, const block::Op& op) {
  if (l.source[op.source()].home == Home::Shared) return load_result(l, l.shared.at(op.source()), op);
  const block::ValueInfo& result = l.source[op.result()];
  if (result.home == Home::Registers) return l.define(op.result(), convert(l.e, l.tile(op.source()), result.layout));
  const SharedTile copy = allocate_result(l, op);
  l.e.mark(copy.buffer, Mode::Write);
  store_in(l, copy, op.source(), op.layout);
}

void translate(Lowering& l, const block::Allocate& /*allocate*/, const block::Op& op) {
  const SharedTile tile = allocate_result(l, op);
  mark_part_written(l.e, tile);
  if (!op.operands.empty()) store_in(l, tile, op.source(), op.layout);
}

void translate(Lowering& l, const block::ReadPart& read, const block::Op& op) {
  load_result(l, part_at_step(l, op, read.axis, op.result()), op);
}

void translate(Lowering& l, const block::WritePart& write, const block::Op& op) {
  const SharedTile part = part_at_step(l, op, write.axis, ir::InsertOp(op).part());
  mark_part_written(l.e, part);
  store_in(l, part, ir::InsertOp(op).part(), op.layout);
}

void translate(Lowering& l, const block::Share& /*share*/, const block::Op& op) {
  const Layout layout = l.e.scalar_layout();
  l.define(op.result(), exchange(l.e, l.tile(op.source(), layout), layout));
}

void translate(Lowering& l, const block::Shift& shift, const block::Op& op) {
  Emitter& e = l.e;
  const Layout& layout = l.source[op.result()].layout;
  const Numbering from(l.source[op.source()].type.shape);
  const Numbering to(l.source[op.result()].type.shape);
  const RegisterTile source = l.tile(op.source(), op.layout);
  Regs regs;
  if (shift.is_within_threads) {
    for (int reg = 0; reg < layout.register_count(); ++reg) {
      Element element = 0;
      for (int axis = 0; axis < to.rank(); ++axis)
        element |= from.element(axis, to.coordinate(layout.element(reg), axis) + shift.by[axis]);
      regs.push_back(source.at(element));
    }
    return l.define(op.result(), {layout, regs});
  }
  for (int reg = 0; reg < layout.register_count(); ++reg) {
    Reg element = e.i32(0);
    for (int axis = 0; axis < to.rank(); ++axis) {
      const Reg coordinate =
          e.bit_and(e.add(e.coordinate(layout, to, axis, reg), shift.by[axis]), (1 << from.bits(axis)) - 1);
      element = e.add(e.mul(element, 1 << from.bits(axis)), coordinate);
    }
    regs.push_back(element);
  }
  l.define(op.result(), {layout, gather(e, source, regs)});
}

void translate(Lowering& l, const block::Blend& blend, const block::Op& op) {
  Emitter& e = l.e;
  const block::ValueInfo& result = l.source[op.result()];
  const Numbering numbering(result.type.shape);
  RegisterTile tile = l.tile(ir::InsertOp(op).whole(), result.layout);
  const RegisterTile part = l.tile(ir::InsertOp(op).part(), result.layout);
  for (int reg = 0; reg < tile.layout.register_count(); ++reg) {
    Reg inside = e.boolean(true);
    for (int axis = 0; axis < numbering.rank(); ++axis) {
      if (blend.part[axis] == result.type.shape[axis]) continue;
      const Reg coordinate = e.coordinate(tile.layout, numbering, axis, reg);
      const Reg is_before_end = e.less(coordinate, blend.offsets[axis] + blend.part[axis]);
      inside = e.bit_and(inside, e.bit_and(e.less_equal(blend.offsets[axis], coordinate), is_before_end));
    }
    tile.regs[reg] = e.blend(inside, part.regs[reg], tile.regs[reg]);
  }
  l.define(op.result(), tile);
}

void translate(Lowering& l, const block::Gather& kind, const block::Op& op) {
  Emitter& e = l.e;
  const Layout& layout = l.source[op.result()].layout;
  const Numbering from(l.source[op.source()].type.shape);
  const Numbering to(l.source[op.result()].type.shape);
  const RegisterTile table = l.tile(op.source(), op.layout);
  Regs elements = l.tile(ir::GatherOp(op).positions(), layout).regs;
  for (int reg = 0; reg < layout.register_count(); ++reg) {
    Reg element = e.i32(0);
    for (int axis = 0; axis < to.rank(); ++axis) {
      const Reg coordinate = axis == kind.axis ? elements[reg] : e.coordinate(layout, to, axis, reg);
      element = e.add(e.mul(element, 1 << from.bits(axis)), e.bit_and(coordinate, (1 << from.bits(axis)) - 1));
    }
    elements[reg] = element;
  }
  std::vector<Element> in_lanes = layout::bits_of(from.mask());
  in_lanes.resize(std::max(in_lanes.size(), op.layout.lanes.size()));
  if (op.layout.lanes != in_lanes) return l.define(op.result(), {layout, gather(e, table, elements)});
  for (Reg& element : elements) element = e.shuffle(inst::Shuffle::Mode::Lane, table.regs[0], element);
  l.define(op.result(), {layout, elements});
}

void translate(Lowering& l, const ir::Reshape& /*reshape*/, const block::Op& op) {
  Emitter& e = l.e;
  const RegisterTile source = l.tile(op.source(), op.layout);
  const ir::Shape& shape = l.source[op.result()].type.shape;
  if (shape.empty()) return l.define(op.result(), source);
  const Layout& layout = l.source[op.result()].layout;
  const ir::Shape& source_shape = l.source[op.source()].type.shape;
  const Numbering from(source_shape);
  const Numbering to(shape);
  Regs elements;
  for (int reg = 0; reg < layout.register_count(); ++reg) {
    Reg position = e.i32(0);
    for (int axis = 0; axis < to.rank(); ++axis) {
      const Reg coordinate = e.coordinate(layout, to, axis, reg);
      position = e.add(e.mul(position, shape[axis]), coordinate);
    }
    Reg element = e.i32(0);
    for (int axis = from.rank() - 1; axis >= 0; --axis) {
      element = e.add(element, e.mul(e.mod(position, source_shape[axis]), from.element(axis, 1)));
      position = e.div(position, source_shape[axis]);
    }
    elements.push_back(element);
  }
  l.define(op.result(), {layout, gather(e, source, elements)});
}

}  // namespace kiln::gpu
