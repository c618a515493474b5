#include <algorithm>

#include "compiler/gpu/lower/emit/convert.h"
#include "compiler/gpu/lower/emit/divide.h"
#include "compiler/gpu/lower/lowering.h"
#include "compiler/ir/print.h"
#include "compiler/layout/views.h"
#include "runtime/support/fail.h"
#include "runtime/support/overloaded.h"

namespace kiln::gpu {

using layout::Numbering;

namespace {

// The vendors' compilers may fuse a sum with the wrong one of two products, and then work out a shared one twice.
// This gives the factors and the other term of an `f32` sum, if one term is a product that nothing else uses.
std::optional<std::vector<ir::Value>> fused_operands(const Analysis& analysis, const ir::Op& op) {
  if (!op.applies(ScalarOp::Add) || analysis.type_of(op.result()).dtype != DType::F32) return std::nullopt;
  for (const std::size_t side : {0U, 1U}) {
    const ir::Value term = op.operands[side];
    const ir::Op* product = analysis.definition(term);
    if (product != nullptr && product->applies(ScalarOp::Mul) && analysis.users(term).size() == 1 &&
        analysis.owner(term) == analysis.parent(op) && analysis.type_of(term) == analysis.type_of(op.result())) {
      return std::vector{product->operands[0], product->operands[1], op.operands[1 - side]};
    }
  }
  return std::nullopt;
}

}  // namespace

void Lowering::lower_ops(const ir::Region& region) {
  for (const ir::Value parameter : region.parameters) stage_if_planned(parameter);
  for (const ir::Op& op : region.ops) {
    finish_products_before(op);
    lower(op);
    for (const ir::Value result : op.results) stage_if_planned(result);
  }
  finish_products_of(region);
}

void Lowering::lower_slice(const ir::Region& region, const std::unordered_set<const ir::Op*>& slice) {
  for (const ir::Op& op : region.ops) {
    if (!slice.contains(&op)) continue;
    if (op.is<ir::For>()) {
      define(op.regions[0].parameters[0], e_.constant(DType::I64, 0));
      lower_slice(op.regions[0], slice);
    } else {
      lower(op);
    }
  }
}

void Lowering::lower(const ir::Op& op) {
  e_.position = op.position;
  // Whoever reads these does their work.
  if (op.results.size() == 1 && (analysis_.view(op.result()) || plan_.rematerialized.contains(op.result()) ||
                                 plan_.streamed.contains(op.result()))) {
    return;
  }
  if (moving_axis(op)) return lower_moving(op);
  std::visit(Overloaded{
                 [&](const ir::Literal& literal) {
                   define(op.result(), e_.constant(analysis_.type_of(op.result()).dtype, literal.value));
                 },
                 [&](const ir::Elementwise&) { define(op.result(), compute(op, home_of(op.result()))); },
                 [&](const ir::Reshape&) { lower_reshape(op); },
                 [&](const ir::Slice& slice) {
                   const Layout layout = home_of(op.result());
                   define(op.result(), {layout, read_shifted(op.operands[0], analysis_.type_of(op.result()).shape,
                                                             layout, slice.offsets)});
                 },
                 [&](const ir::Insert&) { lower_insert(op); },
                 [&](const ir::Dot&) { lower_dot(op); },
                 [&](const ir::Reduce&) { lower_reduce(op); },
                 [&](const ir::Scan&) { lower_scan(op); },
                 [&](const ir::Load&) { lower_load(op); },
                 [&](const ir::Store&) { lower_store(op); },
                 [&](const ir::Atomic&) { lower_store(op); },
                 [&](const ir::For&) { lower_for(op); },
                 [&](const ir::If&) { lower_if(op); },
                 [&](const ir::Print&) { lower_print(op); },
                 [&](const ir::Assert&) { lower_assert(op); },
                 [&](const auto&) { bug("op {} cannot stand in a parallel block", op.kind.index()); },
             },
             op.kind);
}

RegisterTile Lowering::compute(const ir::Op& op, const Layout& layout) {
  const ir::Type& type = analysis_.type_of(op.result());
  std::vector<Regs> operands;
  const std::optional<std::vector<ir::Value>> fused = fused_operands(analysis_, op);
  for (const ir::Value operand : fused.value_or(op.operands)) operands.push_back(read(operand, layout).regs);
  if (op.applies(ScalarOp::Div) && type.dtype == DType::F32) return {layout, divide(e_, operands[0], operands[1])};
  RegisterTile result{layout};
  for (int reg = 0; reg < layout.register_count(); ++reg) {
    Regs arguments;
    for (const Regs& operand : operands) arguments.push_back(operand[reg]);
    result.regs.push_back(op.is<ir::Iota>()
                              ? e_.coordinate(layout, Numbering(type.shape), 0, reg)
                              : e_.apply(fused ? ScalarOp::Fma : op.as<ir::Elementwise>()->op, type.dtype, arguments));
  }
  return result;
}

Regs Lowering::read_shifted(ir::Value source, const ir::Shape& shape, const Layout& layout,
                            const std::vector<int>& shift) {
  const ir::Shape& source_shape = analysis_.type_of(source).shape;
  const Numbering from(source_shape);
  const Numbering to(shape);

  // If no thread has a say in the shifted bits, each register comes from a known register of some layout.
  layout::View view = layout::broadcast_view(source_shape, shape);
  Element moved = 0;
  for (int axis = 0; axis < to.rank(); ++axis) {
    const int kept_bits = std::countr_zero(static_cast<unsigned>(shift[axis]) | 1U << 30);
    moved |= from.element(axis, -(1 << kept_bits));
  }
  Layout wider = layout::pull_back(layout, view);
  if ((layout::span_of(wider.threads()) & moved) == 0) {
    for (const Element bit : layout::bits_of(moved & ~wider.covered())) wider.registers.push_back(bit);
    const RegisterTile tile = read(source, wider);
    Regs regs;
    for (int reg = 0; reg < layout.register_count(); ++reg) {
      Element element = 0;
      for (int axis = 0; axis < to.rank(); ++axis)
        element |= from.element(axis, to.coordinate(layout.element(reg), axis) + shift[axis]);
      regs.push_back(tile.at(element));
    }
    return regs;
  }

  Regs elements;
  for (int reg = 0; reg < layout.register_count(); ++reg) {
    Reg element = e_.i32(0);
    for (int axis = 0; axis < to.rank(); ++axis) {
      const Reg coordinate = e_.add(e_.coordinate(layout, to, axis, reg), shift[axis]);
      element = e_.add(e_.mul(element, 1 << from.bits(axis)), e_.bit_and(coordinate, (1 << from.bits(axis)) - 1));
    }
    elements.push_back(element);
  }
  return gather(e_, read_anyhow(source), elements);
}

void Lowering::lower_reshape(const ir::Op& op) {
  const Layout layout = home_of(op.result());
  const ir::Shape& shape = analysis_.type_of(op.result()).shape;
  if (shape.empty()) return define(op.result(), read(op.operands[0], layout));
  const ir::Shape& source_shape = analysis_.type_of(op.operands[0]).shape;
  const Numbering from(source_shape);
  const Numbering to(shape);
  Regs elements;
  for (int reg = 0; reg < layout.register_count(); ++reg) {
    Reg position = e_.i32(0);
    for (int axis = 0; axis < to.rank(); ++axis)
      position = e_.add(e_.mul(position, shape[axis]), e_.coordinate(layout, to, axis, reg));
    Reg element = e_.i32(0);
    for (int axis = from.rank() - 1; axis >= 0; --axis) {
      element = e_.add(element, e_.mul(e_.mod(position, source_shape[axis]), from.element(axis, 1)));
      position = e_.div(position, source_shape[axis]);
    }
    elements.push_back(element);
  }
  define(op.result(), {layout, gather(e_, read_anyhow(op.operands[0]), elements)});
}

void Lowering::lower_insert(const ir::Op& op) {
  const ir::Shape& shape = analysis_.type_of(op.result()).shape;
  const ir::Shape& part_shape = analysis_.type_of(op.operands[1]).shape;
  const std::vector<int>& offsets = op.as<ir::Insert>()->offsets;
  std::vector<int> shift(offsets.size());
  std::ranges::transform(offsets, shift.begin(), std::negate());
  RegisterTile tile = read(op.operands[0], home_of(op.result()));
  const Regs part = read_shifted(op.operands[1], shape, tile.layout, shift);
  const Numbering numbering(shape);
  for (int reg = 0; reg < tile.layout.register_count(); ++reg) {
    Reg inside = e_.boolean(true);
    for (int axis = 0; axis < numbering.rank(); ++axis) {
      if (part_shape[axis] == shape[axis]) continue;
      const Reg coordinate = e_.coordinate(tile.layout, numbering, axis, reg);
      inside = e_.bit_and(inside, e_.bit_and(e_.less_equal(offsets[axis], coordinate),
                                             e_.less(coordinate, offsets[axis] + part_shape[axis])));
    }
    tile.regs[reg] = e_.select(inside, part[reg], tile.regs[reg]);
  }
  define(op.result(), tile);
}

void Lowering::lower_if(const ir::Op& op) {
  const auto lower_branch = [&](int branch) {
    lower_ops(op.regions[branch]);
    return flatten(op.regions[branch].yields, op.results);
  };
  define_all(op.results,
             e_.branch(scalar(op.operands[0]), [&] { return lower_branch(0); }, [&] { return lower_branch(1); }));
}

// Scalars share one line. Each element of a tile gets its own, after its coordinates.
void Lowering::lower_print(const ir::Op& op) {
  const inst::Print print{op.as<ir::Print>()->text};
  Regs scalars;
  for (const ir::Value value : op.operands) {
    const ir::Shape& shape = analysis_.type_of(value).shape;
    if (shape.empty()) {
      scalars.push_back(scalar(value));
      continue;
    }
    const RegisterTile tile = read_anyhow(value);
    for (int reg = 0; reg < tile.layout.register_count(); ++reg) {
      Regs line;
      for (int axis = 0; axis < std::ssize(shape); ++axis)
        line.push_back(e_.coordinate(tile.layout, Numbering(shape), axis, reg));
      line.push_back(tile.regs[reg]);
      const Reg prints =
          e_.bit_and(e_.bit_and(is_active_, e_.is_owner(tile.layout)), is_in_shape(shape, tile.layout, reg));
      e_.when(prints, [&] { e_.emit(print, line); });
    }
  }
  if (scalars.empty() && !op.operands.empty()) return;
  e_.when(e_.bit_and(is_active_, e_.equal(e_.thread(), 0)), [&] { e_.emit(print, scalars); });
}

void Lowering::lower_assert(const ir::Op& op) {
  const ir::Assert& claim = *op.as<ir::Assert>();
  if (!claim.is_required && !analysis_.variant.debug) return;
  const RegisterTile holds = read_anyhow(op.operands[0]);
  Reg fails = e_.boolean(false);
  for (int reg = 0; reg < holds.layout.register_count(); ++reg) {
    const Reg is_false = e_.apply(ScalarOp::Not, DType::Bool, {holds.regs[reg]});
    fails =
        e_.bit_or(fails, e_.bit_and(is_false, is_in_shape(analysis_.type_of(op.operands[0]).shape, holds.layout, reg)));
  }
  fails = e_.bit_and(e_.bit_and(is_active_, fails), e_.is_owner(holds.layout));
  if (!claim.is_required) return e_.when(fails, [&] { e_.emit(inst::Trap{claim.message}); });

  // A trap would cost the application its context, so the kernel leaves word for the host and goes on.
  LaunchPlan& launch_plan = analysis_.host.launch_plan;
  const std::string message = failure_message(analysis_.kernel, op);
  const Bits code = std::hash<std::string>()(message) | 1;
  if (std::ranges::count(launch_plan.checks, code, &Check::code) == 0) launch_plan.checks.push_back({code, message});
  e_.emit(inst::Store{.coherent = true},
          {host(launch_plan.formula.input({Input::Kind::FailureWord})), fails, e_.constant(DType::U64, code)});
}

}  // namespace kiln::gpu
