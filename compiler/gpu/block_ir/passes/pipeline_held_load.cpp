// Pipelining from tile to tile. An operand that is loaded once, before a loop of products, comes through a ring of one
// stage. That is free again at once, so the producer can fill it for the next tile:
//
//     %q = load Q[%m]      =>      %s = acquire_empty %r;  copy.bulk %s.0 = Q[%m];  commit %r
//                                  %t = acquire_full %r;   %q = convert_layout %t.0;  release %r

#include <algorithm>
#include <utility>

#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {
namespace {

void load_through(Builder& b, Value ring, const Pipeline& pipeline, Op op) {
  Function& function = b.function;
  const PipelinedLoad& ahead = pipeline.loads[0];
  const Load load = *op.as<Load>();
  const Value tile = std::exchange(op.results, {})[0];
  op.kind = BulkLoad{
      load, describe_access(*pipeline.engine, load, load.tile.dtype, ahead.boxes, function.host, function.launch)};
  op.operands[0] = b.scalar(AcquireEmpty{.bulk_bytes = ahead.bulk_bytes()}, {ring});
  op.operands.push_back(b.literal(DType::Bool, 0));
  b.region.ops.push_back(std::move(op));
  b.add(Commit{}, {ring});

  const Value stage = b.scalar(AcquireFull{}, {ring});
  const Value part = function.new_value({.type = load.tile, .home = Home::Shared, .shared = ahead.layout});
  b.add(Part{}, {stage}, {part});
  b.add(Convert{}, {part}, {tile}).layout = function[tile].layout;
  b.add(Release{.fences = true}, {ring});
  b.add(Advance{}, {ring});
}

void rewrite(Function& function, Region& region, Value ring, const Pipeline& pipeline) {
  for (Op& op : std::exchange(region.ops, {})) {
    for (Region& inner : op.regions) rewrite(function, inner, ring, pipeline);
    if (op.results == pipeline.loads[0].load->results) {
      Builder b(function, region, op.position);
      load_through(b, ring, pipeline, std::move(op));
    } else {
      region.ops.push_back(std::move(op));
    }
  }
}

}  // namespace

void pipeline_held_load(Function& function, const Plan& plan) {
  if (!plan.held) return;
  const PipelinedLoad& ahead = plan.held->loads[0];
  const Value ring = function.new_value({});
  rewrite(function, function.body, ring, *plan.held);
  std::vector<Op>& ops = function.body.ops;
  const auto init = std::ranges::find_if(ops, &Op::is<InitRings>);
  init->operands.push_back(ring);
  const Ring shape{.stages = 1,
                   .stage_bytes = plan.held->stage_bytes,
                   .parts = {{function[ahead.load->result()].type, ahead.layout}},
                   .reading_warps = (1 << function.threads.warp_bits) * function.launch.cluster};
  ops.insert(init, {shape, {}, {ring}, {}, ahead.load->position});
}

}  // namespace kiln::gpu::block
