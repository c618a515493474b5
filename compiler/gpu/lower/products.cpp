#include <algorithm>

#include "compiler/gpu/emit/group_dot.h"
#include "compiler/gpu/lower/lowering.h"
#include "runtime/fail.h"

namespace kiln::gpu {

void Lowering::publish_to_wgmma() {
  const auto by_groups = [](const auto& entry) { return entry.second.kind == DotPlan::Kind::WarpGroup; };
  if (std::ranges::any_of(plan_.dots, by_groups)) e_.emit(inst::Fence{inst::Fence::Kind::AsyncProxy});
}

void Lowering::stage_if_planned(ir::Value value) {
  const auto staging = plan_.staged.find(value);
  if (staging != plan_.staged.end()) shared_[value] = stage(value, staging->second);
}

SharedTile Lowering::stage(ir::Value value, const BlockPlan::Staging& staging) {
  const RegisterTile source = tiles_.contains(value) ? tiles_.at(value) : read(value, staging.layout);
  SharedTile tile = allocate_tile(e_, analysis_.type_of(value).dtype, staging.shared,
                                  fmt::format("the tile at line {}", e_.position.line));
  e_.touch(tile.buffer, inst::Touch::Mode::Write);
  store_shared(e_, tile, source, e_.is_owner(source.layout));
  publish_to_wgmma();
  return tile;
}

DotSource Lowering::dot_source(ir::Value value, const DotPlan& plan, const DotOperand& operand) {
  std::optional<SharedTile> shared = shared_form(value);
  if (plan.kind == DotPlan::Kind::WarpGroup && !(shared && wgmma_can_read(*shared, operand))) {
    shared.reset();
    const layout::BlockedRequest along_depth{operand.depth_axis, layout::ceil_log2(16 / size_of(operand.type))};
    if (&operand == &plan.b) {
      shared = stage(value, {layout::blocked(operand.shape, e_.threads, along_depth),
                             layout::tiled(operand.shape, operand.depth_axis, size_of(operand.type))});
    }
  }
  if (shared) return *shared;
  return read(value, operand.whole_layout());
}

const ir::Op* Lowering::overlapping_product(const ir::Op& loop, std::size_t carried) {
  const ir::Value before = loop.regions[0].parameters[carried + 1];
  const ir::Value after = loop.regions[0].yields[carried];
  const ir::Op* product = analysis_.definition(after);
  if (product == nullptr || !product->is<ir::Dot>() || product->operands[2] != before ||
      analysis_.parent(*product) != &loop || analysis_.users(before).size() != 1 ||
      analysis_.users(after).size() != 1) {
    return nullptr;
  }
  const DotPlan& plan = plan_.dots.at(product);
  if (plan.kind != DotPlan::Kind::WarpGroup || plan.adds_afterwards || plan.accumulator != home_of(before))
    return nullptr;
  // Only the ring, or what was there before the loop, stays untouched until the product ends.
  for (const Stream& stream : plan_.pipelines.at(&loop).streams) {
    shared_[stream.load->result()] = stream_tile(stream, 0, e_.i32(0));
  }
  const auto stays = [&](ir::Value value, const DotOperand& operand) {
    const std::optional<SharedTile> tile = shared_form(value);
    return tile && wgmma_can_read(*tile, operand);
  };
  return stays(product->operands[0], plan.a) && stays(product->operands[1], plan.b) ? product : nullptr;
}

void Lowering::lower_dot(const ir::Op& op) {
  const DotPlan& plan = plan_.dots.at(&op);
  const auto overlapping = accumulators_.find(&op);
  const DotSource a = dot_source(op.operands[0], plan, plan.a);
  const DotSource b = dot_source(op.operands[1], plan, plan.b);
  Regs sums = overlapping == accumulators_.end() ? read(op.operands[2], plan.accumulator).regs : Regs{};
  // A barrier that b needs would stand between a's mark and its reads, so a is marked again.
  for (const DotSource* source : {&a, &b, &a}) {
    if (const auto* tile = std::get_if<SharedTile>(source)) e_.touch(tile->buffer, inst::Touch::Mode::Read);
  }

  if (overlapping != accumulators_.end())
    return start_group_multiply(e_, plan, a, std::get<SharedTile>(b), overlapping->second);
  sums = plan.kind == DotPlan::Kind::WarpGroup ? group_multiply(e_, plan, a, std::get<SharedTile>(b), sums)
                                               : multiply(e_, plan, a, b, sums);
  define(op.result(), {plan.accumulator, sums});
}

}  // namespace kiln::gpu
