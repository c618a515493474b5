#include "compiler/gpu/block_ir/passes/slices.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace kiln::gpu::block {
namespace {

constexpr int kCacheLineBytes = 128;

void flatten(const Region& region, std::vector<const Op*>& ops) {
  for (const Op& op : region.ops) {
    ops.push_back(&op);
    if (op.is<For>()) flatten(op.body(), ops);
  }
}

}  // namespace

const Op& find_definition(const Region& region, Value value) {
  std::vector<const Op*> ops;
  flatten(region, ops);
  return **std::ranges::find_if(ops, [&](const Op* op) { return !op->results.empty() && op->result() == value; });
}

void clone_subscripts(Builder& b, const Region& region, const std::vector<const Op*>& loads, Renaming& renaming) {
  std::unordered_set<Value> needed;
  for (const Op* load : loads) needed.insert(load->operands.begin(), load->operands.end());
  std::vector<const Op*> ops;
  flatten(region, ops);
  std::vector<const Op*> slice;
  for (const Op* op : std::views::reverse(ops)) {
    if (op->is<For>()) renaming[ir::LoopOp(*op).index()] = b.literal(DType::I64, 0);
    if (op->results.empty() || !needed.contains(op->result())) continue;
    slice.push_back(op);
    needed.insert(op->operands.begin(), op->operands.end());
  }
  for (const Op* op : std::views::reverse(slice)) b.clone(*op, renaming);
}

void prefetch_loads(Builder& b, const Region& region, const std::vector<const ir::Op*>& loads, Renaming renaming) {
  std::vector<const Op*> ops;
  for (const ir::Op* load : loads) ops.push_back(&find_definition(region, load->result()));
  clone_subscripts(b, region, ops, renaming);
  for (const Op* op : ops) {
    const Load& load = *op->as<Load>();
    Op& prefetch = b.clone(*op, renaming);
    prefetch.kind = Prefetch{load};
    prefetch.results.clear();
    // One thread for each line.
    const int run_bits = layout::ceil_log2(kCacheLineBytes / size_of(load.tile.dtype));
    prefetch.layout = layout::blocked(load.tile.shape, b.function.threads, {*load.contiguous_axis, run_bits});
  }
}

}  // namespace kiln::gpu::block
