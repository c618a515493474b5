#include "compiler/gpu/units/wgmma.h"

#include <algorithm>

namespace kiln::gpu {
namespace {

using layout::Numbering;
using Variables = std::vector<Builder::Variable>;

constexpr int kLongestF8Sum = 128;

// A descriptor for the tile's corner, if the tile lies as wgmma needs.
std::optional<inst::MatrixDescriptor> describe(const SharedTile& tile, const DotOperand& operand) {
  const int element_bytes = size_of(tile.type);
  for (const int inner_axis : {operand.depth_axis, 1 - operand.depth_axis}) {
    const bool transposed = inner_axis != operand.depth_axis;
    const int width = layout::row_bytes(operand.shape[inner_axis], element_bytes);
    if (tile.origin_bits != 0 || width < 32 || (transposed && element_bytes != 2)) continue;
    if (tile.layout.columns != layout::tiled(operand.shape, inner_axis, element_bytes).columns) continue;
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

inst::MatrixDescriptor descriptor_at(const SharedTile& tile, const DotOperand& operand, int depth, int position) {
  const Numbering numbering(operand.shape);
  inst::MatrixDescriptor descriptor = *describe(tile, operand);
  descriptor.offset = tile.layout.offset(numbering.element(operand.depth_axis, depth) |
                                         numbering.element(1 - operand.depth_axis, position));
  return descriptor;
}

void append_fragment(Regs& regs, const DotPlan& plan, const Variables& accumulator, int first) {
  for (int reg = 0; reg < plan.group_width / 2; ++reg) regs.push_back(accumulator[first + reg].reg);
}

Regs registers_of(const DotPlan& plan, const Variables& accumulator, const std::vector<int>& fragments) {
  Regs regs;
  for (const int first : fragments) append_fragment(regs, plan, accumulator, first);
  return regs;
}

// Multiplies the positions along k from `begin` up to `end`.
void start(Emitter& e, const DotPlan& plan, const DotSource& a, const SharedTile& b, const Variables& accumulator,
           const std::vector<int>& fragments, int begin, int end, bool overwrite) {
  const Numbering numbering(plan.result.shape);
  const auto* shared_a = std::get_if<SharedTile>(&a);
  std::vector<std::pair<inst::WarpgroupMma, Regs>> products;
  Regs fenced = registers_of(plan, accumulator, fragments);
  for (int depth = begin; depth < end; depth += plan.depth) {
    for (const int first : fragments) {
      const Element corner = plan.accumulator.element(first);
      inst::WarpgroupMma product{plan.group_width, plan.a.type, plan.b.type};
      product.b = descriptor_at(b, plan.b, depth, numbering.coordinate(corner, 1));
      product.overwrite = overwrite && depth == begin;
      Regs operands;
      if (shared_a != nullptr) {
        product.a = descriptor_at(*shared_a, plan.a, depth, numbering.coordinate(corner, 0));
        operands = {group_address(e, *shared_a, plan.a)};
      } else {
        for (const Reg word : operand_fragment(e, plan, plan.a, std::get<RegisterTile>(a), corner, depth)) {
          operands.push_back(fenced.emplace_back(e.declare(word).reg));
        }
      }
      operands.push_back(group_address(e, b, plan.b));
      append_fragment(operands, plan, accumulator, first);
      products.emplace_back(product, std::move(operands));
    }
  }
  // Every register that the products read is written before the fence, or ptxas runs them one at a time.
  e.emit(inst::Fence{inst::Fence::Kind::WarpgroupMma}, fenced);
  for (auto& [product, operands] : products) e.emit(product, std::move(operands));
  e.emit(inst::Commit{inst::Queue::WarpgroupMma});
}

}  // namespace

bool wgmma_can_read(const SharedTile& tile, const DotOperand& operand) { return describe(tile, operand).has_value(); }

Regs group_multiply_apart(Emitter& e, const DotPlan& plan, const DotSource& a, const SharedTile& b, Regs accumulator) {
  Variables product(accumulator.size());
  const int total = plan.a.shape[1];
  for (int begin = 0; begin < total; begin += kLongestF8Sum) {
    for (const int first : accumulator_fragments(plan)) {
      for (int reg = first; reg < first + plan.group_width / 2; ++reg)
        product[reg] = {e.value(inst::Declare{}, {}, DType::F32)};
      start(e, plan, a, b, product, {first}, begin, std::min(begin + kLongestF8Sum, total), true);
      e.emit(inst::Await{inst::Queue::WarpgroupMma}, registers_of(plan, product, {first}));
      for (int reg = first; reg < first + plan.group_width / 2; ++reg)
        accumulator[reg] = e.add(accumulator[reg], e.read(product[reg]));
    }
  }
  return accumulator;
}

void start_group_multiply(Emitter& e, const DotPlan& plan, const DotSource& a, const SharedTile& b,
                          const Variables& accumulator, bool overwrite) {
  start(e, plan, a, b, accumulator, accumulator_fragments(plan), 0, plan.a.shape[1], overwrite);
}

Regs updated_registers(const DotPlan& plan, const Variables& accumulator) {
  return registers_of(plan, accumulator, accumulator_fragments(plan));
}

}  // namespace kiln::gpu
