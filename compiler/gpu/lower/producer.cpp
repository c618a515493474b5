#include <algorithm>

#include "compiler/gpu/lower/emit/convert.h"
#include "compiler/gpu/lower/lowering.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {
namespace {

using layout::Numbering;

constexpr int kMbarrierBytes = 8;
constexpr int kFewReaders = 2;  // They run side by side, so the second still finds the tile in the cache.

}  // namespace

void Lowering::set_up_rings() {
  const int stages = plan_.schedule.stages;
  ir::walk(plan_.block->regions[0], [&](const ir::Op& op) {
    const auto pipeline = plan_.pipelines.find(&op);
    if (pipeline == plan_.pipelines.end() || !pipeline->second.by_producer) return;
    const int buffer = e_.allocate({std::int64_t{stages} * pipeline->second.stage_bytes, 1024, true,
                                    fmt::format("{} stages of the loop at line {}", stages, op.position.line)});
    const Reg full = e_.address_of(e_.allocate({2 * stages * kMbarrierBytes, kMbarrierBytes, true, "barriers"}));
    rings_.push_back({&op, buffer, e_.address_of(buffer), full, e_.add(full, stages * kMbarrierBytes),
                      e_.declare(e_.i32(0)), e_.declare(e_.i32(0))});
  });
  e_.when(e_.equal(e_.thread(), 0), [&] {
    for (const Ring& ring : rings_) {
      for (int stage = 0; stage < stages; ++stage) {
        e_.emit(inst::MbarrierInit{1}, {e_.add(ring.full, stage * kMbarrierBytes)});
        e_.emit(inst::MbarrierInit{plan_.schedule.warps * function_.cluster},
                {e_.add(ring.empty, stage * kMbarrierBytes)});
      }
    }
    e_.emit(inst::Fence{inst::Fence::Kind::MbarrierInit});
  });
  e_.barrier(function_.cluster > 1 ? inst::Barrier::Scope::Cluster : inst::Barrier::Scope::Block);
}

Lowering::Ring& Lowering::ring_of(const ir::Op& loop) { return *std::ranges::find(rings_, &loop, &Ring::loop); }

void Lowering::advance(const Ring& ring) {
  const Reg next = e_.add(e_.read(ring.stage), 1);
  const Reg wraps = e_.equal(next, plan_.schedule.stages);
  e_.assign(ring.stage, e_.select(wraps, e_.i32(0), next));
  e_.assign(ring.parity, e_.bit_xor(e_.read(ring.parity), e_.convert(DType::I32, wraps)));
}

void Lowering::await_stage(const Ring& ring) {
  e_.emit(inst::MbarrierWait{}, {e_.add(ring.full, e_.mul(e_.read(ring.stage), kMbarrierBytes)), e_.read(ring.parity)});
}

void Lowering::produce(const ir::Region& region) {
  for (const ir::Op& op : region.ops) {
    if (!plan_.producer_ops.contains(&op)) continue;
    if (op.is<ir::For>()) {
      const auto trip = [&](Reg index) {
        define(op.regions[0].parameters[0], index);
        produce(op.regions[0]);
        if (plan_.pipelines.contains(&op)) produce_stage(op);
      };
      e_.loop(scalar(op.operands[0]), trip, 1);
    } else if (op.is<ir::If>()) {
      const auto produce_branch = [&](int branch) {
        produce(op.regions[branch]);
        return Regs{};
      };
      e_.branch(scalar(op.operands[0]), [&] { return produce_branch(0); }, [&] { return produce_branch(1); });
    } else {
      lower(op);
    }
  }
}

// Such a tile, like the weights of a skinny product, would only push out of the cache what is still wanted.
Reg Lowering::is_seldom_read(const ir::Op& load) {
  Reg holds = e_.boolean(true);
  for (const ir::Value count : analysis_.repeat_counts(load))
    holds = e_.bit_and(holds, e_.less_equal(scalar(count), kFewReaders));
  return holds;
}

void Lowering::produce_stage(const ir::Op& loop) {
  const Pipeline& pipeline = plan_.pipelines.at(&loop);
  const Ring& ring = ring_of(loop);
  const Reg stage = e_.read(ring.stage);
  const Reg full = e_.add(ring.full, e_.mul(stage, kMbarrierBytes));
  int bytes = 0;
  for (const PipelinedLoad& stream : pipeline.streams) {
    bytes += static_cast<int>(stream.boxes.size()) * stream.box_width * stream.box_rows * stream.layout.element_bytes;
  }
  // A new barrier's phase before the first counts as complete, so the first time round nothing waits.
  e_.emit(inst::MbarrierWait{},
          {e_.add(ring.empty, e_.mul(stage, kMbarrierBytes)), e_.bit_xor(e_.read(ring.parity), 1)});
  e_.emit(inst::MbarrierArrive{bytes}, {full});

  for (const PipelinedLoad& stream : pipeline.streams) {
    e_.position = stream.load->position;
    const Numbering numbering(analysis_.access_type(*stream.load).shape);
    const int sharers = stream.multicast ? function_.cluster : 1;
    const int map = add_tensor_map(*stream.load, stream.axes, stream.box_width, stream.box_rows);
    const auto multicast = static_cast<std::uint16_t>(stream.multicast ? (1 << sharers) - 1 : 0);
    std::vector<Regs> boxes;
    const Reg address = e_.add(e_.add(ring.data, e_.mul(stage, pipeline.stage_bytes)), stream.offset);
    for (std::size_t first = 0; first < stream.boxes.size(); first += sharers) {
      const auto of_own_box = [&](const auto& property) {
        Regs choices;
        for (int rank = 0; rank < sharers; ++rank) choices.push_back(e_.i32(property(stream.boxes[first + rank])));
        return choose(e_, choices, cluster_rank());
      };
      const Reg column = of_own_box([&](Element box) { return numbering.coordinate(box, stream.axes.inner); });
      const Reg row = of_own_box(
          [&](Element box) { return stream.axes.outer ? numbering.coordinate(box, *stream.axes.outer) : 0; });
      const Reg offset = of_own_box([&](Element box) { return stream.box_offset(box); });
      Regs operands = box_coordinates(*stream.load, stream.axes, column, row);
      operands.insert(operands.begin(), {e_.add(address, offset), full});
      boxes.push_back(std::move(operands));
    }
    const auto load_boxes = [&](bool streaming) {
      for (const Regs& operands : boxes) e_.emit(inst::TensorLoad{map, multicast, streaming}, operands);
      return Regs{};
    };
    e_.branch(is_seldom_read(*stream.load), [&] { return load_boxes(true); }, [&] { return load_boxes(false); });
  }
  advance(ring);
}

// With products that overlap trips, a stage is released one trip late, when those that read it are known to be done.
Lowering::LoopHooks Lowering::consumer_ring(const ir::Op& loop, const Pipeline& pipeline, int overlapping_products) {
  const Ring ring = ring_of(loop);
  const auto release = [this, ring](Reg condition, int stages_back) {
    const Reg back = e_.sub(e_.read(ring.stage), stages_back);
    const Reg stage = stages_back == 0 ? back : e_.select(e_.less(back, 0), e_.i32(plan_.schedule.stages - 1), back);
    Regs operands = {e_.add(ring.empty, e_.mul(stage, kMbarrierBytes))};
    if (function_.cluster > 1) operands.push_back(e_.lane());
    // An mbarrier alone does not keep TMA's next write behind a thread's own reads, which may still be in flight.
    if (e_.buffers[ring.buffer].is_read_by_threads) e_.emit(inst::Fence{inst::Fence::Kind::AsyncProxy});
    e_.barrier(inst::Barrier::Scope::Warp);
    e_.when(e_.bit_and(condition, e_.less(e_.lane(), function_.cluster)),
            [&] { e_.emit(inst::MbarrierArrive{}, operands); });
  };
  const auto trip = [=, this, &pipeline](Reg index, const std::function<void()>& body) {
    const Reg stage = e_.read(ring.stage);
    e_.emit(inst::MbarrierWait{}, {e_.add(ring.full, e_.mul(stage, kMbarrierBytes)), e_.read(ring.parity)});
    const Reg address = e_.add(ring.data, e_.mul(stage, pipeline.stage_bytes));
    for (const PipelinedLoad& stream : pipeline.streams)
      shared_[stream.load->result()] = stream_tile(stream, ring.buffer, address);
    body();
    if (overlapping_products > 0) {
      e_.emit(inst::Await{inst::Queue::WarpgroupMma, overlapping_products});
      release(e_.less(0, index), 1);
    } else {
      release(e_.boolean(true), 0);
    }
    advance(ring);
  };
  const auto after = [=, this, &loop] {
    if (overlapping_products > 0) release(e_.less(0, scalar(loop.operands[0])), 1);
  };
  return {trip, after};
}

}  // namespace kiln::gpu
