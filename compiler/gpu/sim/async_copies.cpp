// cp.async and TMA, and the groups in which they complete.

#include <algorithm>
#include <utility>

#include "compiler/gpu/sim/machine.h"

namespace kiln::gpu::sim {
namespace {

constexpr int kChunkBytes = 16;

/// Moves the data, which until now no thread could rely on.
void complete(Warp& warp, int lane, const PendingCopy& copy, Actor actor, Time time) {
  const Stamp stamp(actor, time, copy.step);
  for (Cell& cell : shared_cells(warp.launch, warp.block, copy.to, copy.bytes)) cell.writer = stamp;
  std::byte* to = warp.block.shared.data() + copy.to;
  std::fill_n(to, copy.bytes, std::byte{0});
  if (copy.bytes_read > 0) {
    std::copy_n(read_global({warp, lane, stamp}, copy.from, copy.bytes_read), copy.bytes_read, to);
  }
}

void await_copies(Warp& warp, int lane, int pending) {
  CopyQueue& queue = warp.copy_queues[static_cast<std::size_t>(lane)];
  auto copy = queue.copies.begin();
  for (; copy != queue.copies.end() && copy->group <= queue.committed - pending; ++copy)
    complete(warp, lane, *copy, warp.thread(lane), warp.time);
  queue.copies.erase(queue.copies.begin(), copy);
}

StoreQueue& store_queue(Warp& warp, int lane) {
  const auto [entry, is_new] = warp.block.store_queues.try_emplace(warp.thread(lane));
  if (is_new) entry->second = {warp.block.cluster->add_actor(), warp.block.cluster->add_actor()};
  return entry->second;
}

/// The box of one TMA operation.
class Box {
 public:
  /// Sixteen bytes of shared memory, of which the first `bytes_inside` stand for elements of the tensor.
  struct Chunk {
    std::int64_t shared;
    std::uint64_t global;
    int bytes_inside;
  };

  Box(Warp& warp, int lane, int map, std::size_t first_coordinate)
      : map_(warp.launch.maps[static_cast<std::size_t>(map)]),
        shared_(warp.integer(warp.instruction().operands[0], lane)) {
    for (const Reg reg : std::span(warp.instruction().operands).subspan(first_coordinate)) {
      corner_.push_back(warp.integer(reg, lane));
    }
    if (corner_.size() != map_.box.size()) fault("{} coordinates for {} axes", corner_.size(), map_.box.size());
    require_aligned(shared_, 128);
    warp.launch.memory.check(map_.address, 1, false);  // The hardware wants memory there, wherever the box lies.
    if (corner_[0] * map_.element_bytes % kChunkBytes != 0) {
      fault("misaligned: the box starts at element {} of a row, which is not a multiple of 16 bytes", corner_[0]);
    }
  }

  bool starts_below_zero() const { return std::ranges::min(corner_) < 0; }

  std::int64_t bytes() const {
    std::int64_t product = map_.element_bytes;
    for (const std::uint32_t side : map_.box) product *= side;
    return product;
  }

  template <typename Visit>
  void for_each_chunk(const Visit& visit) const {
    const std::int64_t row_bytes = std::int64_t{map_.box[0]} * map_.element_bytes;
    const std::int64_t rows = bytes() / row_bytes;
    for (std::int64_t row = 0; row < rows; ++row) {
      std::uint64_t row_address = map_.address;
      bool row_is_inside = true;
      std::int64_t rest = row;
      for (std::size_t axis = 1; axis < corner_.size(); rest /= map_.box[axis++]) {
        const std::int64_t index = corner_[axis] + rest % map_.box[axis];
        row_is_inside = row_is_inside && index >= 0 && index < map_.extents[axis];
        row_address += static_cast<std::uint64_t>(index) * map_.byte_strides[axis];
      }
      for (std::int64_t in_box = 0; in_box < row_bytes; in_box += kChunkBytes) {
        const std::int64_t in_row = corner_[0] * map_.element_bytes + in_box;
        const std::int64_t left = row_is_inside && in_row >= 0 ? map_.extents[0] * map_.element_bytes - in_row : 0;
        visit(Chunk{swizzled(shared_ + row * row_bytes + in_box, map_.swizzle_bytes),
                    row_address + static_cast<std::uint64_t>(in_row),
                    static_cast<int>(std::clamp<std::int64_t>(left, 0, kChunkBytes))});
      }
    }
  }

 private:
  const EncodedMap& map_;
  std::int64_t shared_;
  std::vector<std::int64_t> corner_;
};

void load_box(Warp& warp, int lane, const Box& box, BlockState& destination) {
  Mbarrier& mbarrier = mbarrier_at(warp, lane, destination, warp.integer(warp.instruction().operands[1], lane), true);
  const Accessor by = {warp, lane, Stamp(mbarrier.actor, mbarrier.phase + 1, warp.step), AccessKind::AsyncProxy};
  box.for_each_chunk([&](const Box::Chunk& chunk) {
    std::array<std::byte, kChunkBytes> data = {};
    if (chunk.bytes_inside > 0) {
      std::copy_n(read_global(by, chunk.global, chunk.bytes_inside), chunk.bytes_inside, data.begin());
    }
    write_shared(by, destination, chunk.shared, kChunkBytes, data.data());
  });
  visit(destination, by.stamp);
  complete_bytes(mbarrier, box.bytes());
}

}  // namespace

void complete_copies_at(Warp& warp, int lane, const Mbarrier& mbarrier) {
  for (const PendingCopy& copy : std::exchange(warp.copy_queues[static_cast<std::size_t>(lane)].copies, {})) {
    complete(warp, lane, copy, mbarrier.actor, mbarrier.phase + 1);
    visit(warp.block, Stamp(mbarrier.actor, mbarrier.phase + 1, copy.step));
  }
}

void execute(Warp& warp, const inst::CopyAsync& copy) {
  const std::vector<Reg>& operands = warp.instruction().operands;
  for_each_lane(warp.active, [&](int lane) {
    const std::int64_t to = warp.integer(operands[0], lane) + copy.shared_offset;
    const std::uint64_t from = warp.get(operands[1], lane) + static_cast<std::uint64_t>(copy.global_offset);
    const std::int64_t wanted = warp.integer(operands[2], lane);
    if (wanted < 0 || wanted > copy.bytes) fault("reads {} bytes for a copy of {}", wanted, copy.bytes);
    const auto bytes_read = static_cast<int>(wanted);
    require_aligned(to, copy.bytes);
    if (bytes_read > 0) {
      require_aligned(static_cast<std::int64_t>(from), copy.bytes);
      read_global({warp, lane, warp.stamp(lane)}, from, bytes_read);
    }
    write_shared({warp, lane, Stamp(warp.thread(lane), Stamp::kNever, warp.step)}, warp.block, to, copy.bytes, nullptr);
    CopyQueue& queue = warp.copy_queues[static_cast<std::size_t>(lane)];
    queue.copies.push_back({to, from, copy.bytes, bytes_read, warp.step, queue.committed + 1});
  });
}

void execute(Warp& warp, const inst::TensorLoad& load) {
  for_each_lane(warp.active, [&](int lane) {
    const Box box(warp, lane, load.map, 2);
    if (load.multicast == 0) return load_box(warp, lane, box, warp.block);
    for (BlockState& block : warp.block.cluster->blocks) {
      if ((load.multicast >> block.rank & 1) != 0) load_box(warp, lane, box, block);
    }
  });
}

void execute(Warp& warp, const inst::TensorStore& store) {
  for_each_lane(warp.active, [&](int lane) {
    const Box box(warp, lane, store.map, 1);
    if (box.starts_below_zero()) fault("out of bounds: the box of a store must not start at a negative coordinate");
    const StoreQueue& queue = store_queue(warp, lane);
    const Accessor reader = {warp, lane, Stamp(queue.reads, queue.committed + 1, warp.step), AccessKind::AsyncProxy};
    const Accessor writer = {warp, lane, Stamp(queue.writes, queue.committed + 1, warp.step), AccessKind::AsyncProxy};
    box.for_each_chunk([&](const Box::Chunk& chunk) {
      if (chunk.bytes_inside == 0) return;
      // The hardware stores whole chunks, so it runs past a row whose length is not a multiple of 16 bytes.
      write_global(writer, chunk.global, kChunkBytes, read_shared(reader, chunk.shared, kChunkBytes));
    });
    visit(warp.block, reader.stamp);
  });
}

void execute(Warp& warp, const inst::Commit& commit) {
  if (commit.queue == inst::Queue::WarpgroupMma) {
    warp.require_all_lanes();
    ++warp.groups_committed;
    return;
  }
  for_each_lane(warp.active, [&](int lane) {
    if (commit.queue == inst::Queue::CopyAsync) ++warp.copy_queues[static_cast<std::size_t>(lane)].committed;
    // Until a thread has stored anything, its groups are empty and their number does not matter.
    const auto stores = warp.block.store_queues.find(warp.thread(lane));
    if (commit.queue == inst::Queue::TensorStore && stores != warp.block.store_queues.end()) ++stores->second.committed;
  });
}

Outcome execute(Warp& warp, const inst::Await& await) {
  if (await.queue == inst::Queue::WarpgroupMma) return await_group_multiplies(warp, await.pending);
  for_each_lane(warp.active, [&](int lane) {
    if (await.queue == inst::Queue::CopyAsync) return await_copies(warp, lane, await.pending);
    const auto stores = warp.block.store_queues.find(warp.thread(lane));
    if (stores == warp.block.store_queues.end()) return;
    const StoreQueue& queue = stores->second;
    warp.clock.learn(queue.reads, queue.committed - await.pending);
    if (!await.reads_only) warp.clock.learn(queue.writes, queue.committed - await.pending);
  });
  return Outcome::Continue;
}

}  // namespace kiln::gpu::sim
