// Dead code elimination, for what the passes before it leave: the subscripts of loads that have gone ahead or to the
// producer, views that were read in shared memory instead, and products that were fused into sums.

#include <algorithm>
#include <ranges>

#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {
namespace {

bool is_pure(const Op& op) {
  return op.is<ir::Iota, ir::Elementwise, View, GridIndex, Assume>() || (op.is<Load>() && op.as<Load>()->read_only);
}

void sweep(Region& region, std::vector<bool>& is_used) {
  const auto use = [&](Value value) { is_used[index_of(value)] = true; };
  const auto is_dead = [&](const Op& op) { return is_pure(op) && !is_used[index_of(op.result())]; };
  std::ranges::for_each(region.yields, use);
  for (Op& op : std::views::reverse(region.ops)) {
    if (is_dead(op)) continue;
    for (Region& inner : op.regions) sweep(inner, is_used);
    for_each_use(op, use);
  }
  std::erase_if(region.ops, is_dead);
}

}  // namespace

void remove_dead_code(Function& function) {
  std::vector<bool> is_used(function.values.size());
  sweep(function.body, is_used);
}

}  // namespace kiln::gpu::block
