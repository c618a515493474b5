#include <algorithm>
#include <utility>

#include "compiler/gpu/lower/lowering.h"
#include "compiler/gpu/units/wgmma.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {

void Lowering::publish_to_wgmma() {
  if (plan_.uses_wgmma()) e_.emit(inst::Fence{inst::Fence::Kind::AsyncProxy});
}

void Lowering::stage_if_planned(ir::Value value) {
  const auto staging = plan_.staged.find(value);
  if (staging != plan_.staged.end()) shared_[value] = stage(value, staging->second);
}

SharedTile Lowering::stage(ir::Value value, const BlockPlan::SharedCopy& staging) {
  const RegisterTile source = tiles_.contains(value) ? tiles_.at(value) : read(value, staging.layout);
  SharedTile tile = allocate_tile(e_, analysis_.type_of(value).dtype, staging.shared,
                                  fmt::format("the tile at line {}", e_.position.line));
  e_.touch(tile.buffer, inst::MemoryEffect::Mode::Write);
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
  for (const PipelinedLoad& stream : plan_.pipelines.at(&loop).streams) {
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
  const auto overlapping = overlapping_.find(&op);
  const bool runs_on = plan.kind == DotPlan::Kind::WarpGroup && !plan.adds_afterwards;
  const DotSource a = dot_source(op.operands[0], plan, plan.a);
  const DotSource b = dot_source(op.operands[1], plan, plan.b);
  const auto earlier = std::ranges::find(running_, analysis_.definition(op.operands[2]), &InFlightMma::dot);
  const bool takes_over = earlier != running_.end();
  const Regs sums =
      overlapping == overlapping_.end() && !takes_over ? read(op.operands[2], plan.accumulator).regs : Regs{};
  // A barrier that b needs would stand between a's mark and its reads, so a is marked again.
  std::vector<int> buffers;
  for (const DotSource* source : {&a, &b, &a}) {
    if (const auto* tile = std::get_if<SharedTile>(source))
      e_.touch(buffers.emplace_back(tile->buffer), inst::MemoryEffect::Mode::Read);
  }

  if (overlapping != overlapping_.end()) {
    overlapping->second.buffers = std::move(buffers);
    return start_group_multiply(e_, plan, a, std::get<SharedTile>(b), overlapping->second.sums, false);
  }
  if (!runs_on) {
    return define(op.result(), {plan.accumulator, plan.kind == DotPlan::Kind::WarpGroup
                                                      ? group_multiply_apart(e_, plan, a, std::get<SharedTile>(b), sums)
                                                      : multiply(e_, plan, a, b, sums)});
  }
  const bool from_zero =
      !takes_over && std::ranges::all_of(sums, [&](Reg sum) { return e_.constant_of(sum) == Bits{0}; });
  const Variables variables = takes_over ? std::exchange(earlier->sums, {}) : e_.declare(sums);
  start_group_multiply(e_, plan, a, std::get<SharedTile>(b), variables, from_zero);
  running_.push_back({&op, variables, std::move(buffers)});
  if (plan_.staged.contains(op.result())) finish_oldest_products(running_.size());
}

void Lowering::finish_products_before(const ir::Op& op) {
  if (running_.empty()) return;
  std::unordered_set<ir::Value> needed(op.operands.begin(), op.operands.end());
  bool needs_all = op.is<ir::For>();
  for (const ir::Region& region : op.regions) {
    needed.insert(region.yields.begin(), region.yields.end());
    ir::walk(region, [&](const ir::Op& inner) {
      needed.insert(inner.operands.begin(), inner.operands.end());
      for (const ir::Region& deeper : inner.regions) needed.insert(deeper.yields.begin(), deeper.yields.end());
      needs_all = needs_all || inner.is<ir::Dot>() || inner.is<ir::For>();
    });
  }
  // wgmmas of one shape may follow each other into one accumulator with no wait between them.
  const auto is_taken_over = [&](const ir::Op& dot) {
    if (!op.is<ir::Dot>() || op.operands[2] != dot.result() || analysis_.users(dot.result()).size() != 1) return false;
    const DotPlan& earlier = plan_.dots.at(&dot);
    const DotPlan& later = plan_.dots.at(&op);
    return later.kind == earlier.kind && later.a.type == earlier.a.type && later.accumulator == earlier.accumulator;
  };
  std::size_t count = running_.size();
  for (; count > 0 && !needs_all; --count) {
    const ir::Op& dot = *running_[count - 1].dot;
    if (needed.contains(dot.result()) && !is_taken_over(dot)) break;
  }
  finish_oldest_products(count);
  if (!running_.empty() && op.is<ir::Elementwise>() && !analysis_.type_of(op.result()).is_scalar())
    running_.back().is_overlapped = true;
}

void Lowering::finish_products_of(const ir::Region& region) {
  const auto started_last = [&](const ir::Op& op) { return &op == running_.back().dot; };
  if (!running_.empty() && std::ranges::any_of(region.ops, started_last)) finish_oldest_products(running_.size());
}

// ptxas moves a wait up past any arithmetic, which undoes the overlap, but not past a loop. Waiting again for a stage
// that has already arrived is a loop that costs next to nothing.
void Lowering::keep_wait_in_place(const ir::Op& dot) {
  const auto ring = std::ranges::find(rings_, analysis_.parent(dot), &Ring::loop);
  if (ring != rings_.end()) await_stage(*ring);
}

void Lowering::finish_oldest_products(std::size_t count) {
  if (count == 0) return;
  const std::span<const InFlightMma> finished = std::span(running_).first(count);
  Regs updated;
  for (const InFlightMma& product : finished) {
    if (product.sums.empty()) continue;
    std::ranges::copy(updated_registers(plan_.dots.at(product.dot), product.sums), std::back_inserter(updated));
  }
  e_.position = finished.back().dot->position;
  if (count == running_.size() && finished.back().is_overlapped) keep_wait_in_place(*finished.back().dot);
  e_.emit(inst::Await{inst::Queue::WarpgroupMma, static_cast<int>(running_.size() - count)}, updated);
  for (const InFlightMma& product : finished) {
    // Its operands were in use until now, whatever barriers have passed since it started.
    for (const int buffer : product.buffers) e_.touch(buffer, inst::MemoryEffect::Mode::Read);
    if (!product.sums.empty())
      define(product.dot->result(), {plan_.dots.at(product.dot).accumulator, e_.read(product.sums)});
  }
  running_.erase(running_.begin(), running_.begin() + static_cast<std::ptrdiff_t>(count));
}

}  // namespace kiln::gpu
