#include "compiler/gpu/units/wgmma.h"

namespace kiln::gpu {
namespace {

using layout::Numbering;

// A descriptor for the tile's corner, if the tile lies as wgmma needs.
std::optional<inst::MatrixDescriptor> describe(const layout::SharedLayout& layout, const DotOperand& operand) {
  const int element_bytes = layout.element_bytes;
  for (const int inner_axis : {operand.k_axis, 1 - operand.k_axis}) {
    const bool transposed = inner_axis != operand.k_axis;
    const int width = layout::row_bytes(operand.shape[inner_axis], element_bytes);
    if (width < 32 || (transposed && element_bytes != 2)) continue;
    if (layout.columns != layout::tiled(operand.shape, inner_axis, element_bytes).columns) continue;
    const int strip_bytes = width << Numbering(operand.shape).bits(1 - inner_axis);
    return inst::MatrixDescriptor{0, transposed ? strip_bytes : 16, 8 * width, width, transposed};
  }
  return std::nullopt;
}

// Where this warp's group finds its rows of A or its columns of B.
Reg group_address(Emitter& e, const SharedTile& tile, const DotOperand& operand) {
  std::vector<std::uint32_t> columns = tile.layout.offsets(operand.layout.warps);
  columns[0] = columns[1] = 0;
  return e.add(tile.address, e.linear(columns, e.warp()));
}

void assign(Emitter& e, const DotPlan& plan, Accumulator& accumulator, const Regs& values) {
  if (!accumulator.variables.empty()) return e.assign(accumulator.variables, values);
  accumulator.variables = e.declare(values);
  // A trip may wait for the product of the trip before, ahead of its own.
  for (const int first : accumulator_fragments(plan)) {
    for (int reg = first; reg < first + fragment_registers(e, plan); ++reg)
      accumulator.written.push_back(accumulator.variables[reg].reg);
  }
}

Regs read(Emitter& e, const DotPlan& /*plan*/, const Accumulator& accumulator) { return e.read(accumulator.variables); }

void start(Emitter& e, const DotPlan& plan, const DotSources& sources, Accumulator& accumulator, const MmaPart& part) {
  const Numbering numbering(plan.result.shape);
  const auto* shared_a = std::get_if<SharedTile>(&sources.a);
  const auto& shared_b = std::get<SharedTile>(sources.b);
  const auto append_fragment = [&](Regs& regs, int first) {
    for (int reg = 0; reg < fragment_registers(e, plan); ++reg) regs.push_back(accumulator.variables[first + reg].reg);
  };
  Regs& written = accumulator.written = {};
  for (const int first : part.fragments) append_fragment(written, first);

  std::vector<std::pair<inst::WarpgroupMma, Regs>> products;
  Regs fenced = written;
  for (int k = part.k_begin; k < part.k_end; k += plan.k_step()) {
    for (const int first : part.fragments) {
      const Element corner = plan.accumulator.element(first);
      inst::WarpgroupMma product{plan.n, plan.a.type, plan.b.type};
      product.b = descriptor_at(shared_b, plan.b, k, numbering.coordinate(corner, 1));
      product.overwrite = part.overwrites && k == part.k_begin;
      Regs operands;
      if (shared_a != nullptr) {
        product.a = descriptor_at(*shared_a, plan.a, k, numbering.coordinate(corner, 0));
        operands = {group_address(e, *shared_a, plan.a)};
      } else {
        for (const Reg word : operand_fragment(e, plan, plan.a, std::get<RegisterTile>(sources.a), corner, k)) {
          operands.push_back(fenced.emplace_back(e.declare(word).reg));
        }
      }
      operands.push_back(group_address(e, shared_b, plan.b));
      append_fragment(operands, first);
      products.emplace_back(product, std::move(operands));
    }
  }
  // Every register that the products read is written before the fence, or ptxas runs them one at a time.
  e.emit(inst::Fence{inst::Fence::Kind::WarpgroupMma}, fenced);
  for (auto& [product, operands] : products) e.emit(product, std::move(operands));
  e.emit(inst::Commit{inst::Queue::WarpgroupMma});
}

void ready(Emitter& e, const Regs& operand) { e.emit(inst::Fence{inst::Fence::Kind::WarpgroupMma}, operand); }

void wait(Emitter& e, const TensorMemory* /*memory*/, int pending, const Regs& written) {
  e.emit(inst::Await{inst::Queue::WarpgroupMma, pending}, written);
}

}  // namespace

inst::MatrixDescriptor descriptor_at(const SharedTile& tile, const DotOperand& operand, int k, int position) {
  const Numbering numbering(operand.shape);
  inst::MatrixDescriptor descriptor = *describe(tile.layout, operand);
  descriptor.offset =
      tile.layout.offset(numbering.element(operand.k_axis, k) | numbering.element(1 - operand.k_axis, position));
  return descriptor;
}

bool has_descriptor(const layout::SharedLayout& layout, const DotOperand& operand) {
  return describe(layout, operand).has_value();
}

const MmaEmitter kWgmmaEmitter{
    .can_read = has_descriptor, .ready = ready, .assign = assign, .read = read, .start = start, .wait = wait};

}  // namespace kiln::gpu
