// The rules that every access to memory must keep.

#include <algorithm>
#include <bit>

#include "compiler/gpu/sim/machine.h"
#include "compiler/gpu/thread_ir/verify.h"

namespace kiln::gpu::sim {
namespace {

const Instruction& source_of(const Launch& launch, Stamp stamp) { return *launch.code.steps[stamp.step()].source; }

bool is_atomic(const Instruction& instruction) {
  if (const auto* load = instruction.as<inst::Load>()) return load->coherent;
  if (const auto* store = instruction.as<inst::Store>()) return store->coherent;
  return instruction.as<inst::Atomic>() != nullptr;
}

/// One access, checked against the cells that it covers.
class Check {
 public:
  /// `rewrites` says that a write changes nothing.
  Check(const Accessor& by, Space space, std::uint64_t address, bool rewrites = false)
      : by_(by), viewpoint_(by.warp.viewpoint(by.lane)), space_(space), address_(address), rewrites_(rewrites) {}

  void read(Cell& cell) const {
    after_write(cell.writer, "reads");
    cell.add_reader(by_.stamp, viewpoint_, static_cast<Actor>(by_.warp.width()));
  }

  void write(Cell& cell) const {
    if (viewpoint_.follows(cell.writer) || !may_overwrite(cell.writer)) after_write(cell.writer, "writes");
    for (const Stamp reader : cell.readers) {
      if (!viewpoint_.follows(reader) && !are_both_atomic(reader)) report("race", "writes", "read", reader);
      if (space_ == Space::Shared && lacks_proxy_fence(reader))
        report("no async proxy fence", "writes", "read", reader);
    }
    cell = {by_.stamp};
  }

  [[noreturn]] void report(const char* kind, const char* does, const char* did, Stamp other) const {
    fault("{}: lane {} {} {}, which is {} by {}", kind, by_.lane, does, place(), did, describe(by_.warp, other));
  }

  std::string place() const {
    if (space_ == Space::Shared) return fmt::format("shared byte {}", address_);
    return by_.warp.launch.memory.describe(address_);
  }

 private:
  bool are_both_atomic(Stamp other) const {
    return by_.access_kind == AccessKind::Atomic && is_atomic(source_of(by_.warp.launch, other));
  }

  /// Scatters may collide, and so may the copies of one value that a layout gives to several threads.
  bool may_overwrite(Stamp other) const {
    if (rewrites_ && other.step() == by_.stamp.step()) return true;
    const auto* store = source_of(by_.warp.launch, other).as<inst::Store>();
    return by_.access_kind == AccessKind::Scatter && store != nullptr && store->scatter;
  }

  void after_write(Stamp writer, const char* does) const {
    if (!viewpoint_.follows(writer) && !are_both_atomic(writer)) report("race", does, "written", writer);
    if (lacks_proxy_fence(writer)) report("no async proxy fence", does, "written", writer);
  }

  /// Whether this is TMA or wgmma, and `earlier` a thread's own access that it has not fenced.
  bool lacks_proxy_fence(Stamp earlier) const {
    if (by_.access_kind != AccessKind::AsyncProxy || !earlier.exists()) return false;
    const Actor threads = by_.warp.block.cluster->threads;
    // Thread IR has a proxy fence for shared memory only.
    return earlier.actor() < threads &&
           (space_ == Space::Global || viewpoint_.clock[threads + earlier.actor()] < earlier.time());
  }

  const Accessor& by_;
  Viewpoint viewpoint_;
  Space space_;
  std::uint64_t address_;
  bool rewrites_;
};

template <typename Visit>
void for_each_global_cell(Warp& warp, std::uint64_t address, int bytes, const Visit& visit) {
  const int shift = std::countr_zero(static_cast<unsigned>(warp.launch.code.global_granule));
  const std::uint64_t last = (address + static_cast<std::uint64_t>(bytes) - 1) >> shift;
  for (std::uint64_t granule = address >> shift; granule <= last; ++granule) visit(warp.block.global_cells[granule]);
}

/// Copies `data`, if there is any, and tells whether it was there already.
bool overwrite(std::byte* to, const std::byte* data, int bytes) {
  if (data == nullptr) return false;
  if (std::memcmp(to, data, static_cast<std::size_t>(bytes)) == 0) return true;
  std::memcpy(to, data, static_cast<std::size_t>(bytes));
  return false;
}

}  // namespace

std::span<Cell> shared_cells(const Launch& launch, BlockState& block, std::int64_t address, int bytes) {
  if (address < 0 || address + bytes > launch.function.shared_bytes) {
    fault("out of bounds: {} bytes at shared byte {}, of {}", bytes, address, launch.function.shared_bytes);
  }
  const int shift = std::countr_zero(static_cast<unsigned>(launch.code.shared_granule));
  Cell* cells = block.shared_cells.data();
  return {cells + (address >> shift), cells + ((address + bytes - 1) >> shift) + 1};
}

void require_aligned(std::int64_t address, int alignment) {
  if ((address & (alignment - 1)) != 0) fault("misaligned: address {:#x} is not a multiple of {}", address, alignment);
}

std::string describe(const Warp& warp, Stamp stamp) {
  const Instruction& source = source_of(warp.launch, stamp);
  const std::string what = fmt::format("the {} at {}", name_of(source), position_of(warp.launch.program, source));
  if (stamp.actor() >= warp.block.cluster->threads || stamp.time() == Stamp::kNever) {
    return what + ", not known to have completed";
  }
  return fmt::format("{} in thread {}", what, stamp.actor() % static_cast<Actor>(warp.launch.function.threads));
}

const std::byte* read_shared(const Accessor& by, std::int64_t address, int bytes) {
  const Check check(by, Space::Shared, static_cast<std::uint64_t>(address));
  for (Cell& cell : shared_cells(by.warp.launch, by.warp.block, address, bytes)) {
    if (!cell.writer.exists()) fault("unwritten: lane {} reads {} before anything writes it", by.lane, check.place());
    check.read(cell);
  }
  return by.warp.block.shared.data() + address;
}

void write_shared(const Accessor& by, BlockState& block, std::int64_t address, int bytes, const std::byte* data) {
  const std::span<Cell> cells = shared_cells(by.warp.launch, block, address, bytes);
  const bool rewrites =
      overwrite(block.shared.data() + address, data, bytes) && by.access_kind != AccessKind::AsyncProxy;
  const Check check(by, Space::Shared, static_cast<std::uint64_t>(address), rewrites);
  for (Cell& cell : cells) check.write(cell);
}

const std::byte* read_global(const Accessor& by, std::uint64_t address, int bytes) {
  if (by.warp.launch.memory.check(address, static_cast<std::uint64_t>(bytes), false)) {
    const Check check(by, Space::Global, address);
    for_each_global_cell(by.warp, address, bytes, [&](Cell& cell) {
      if (by.access_kind == AccessKind::ReadOnly && cell.writer.exists()) {
        check.report("not read-only", "reads", "written", cell.writer);
      }
      check.read(cell);
    });
  }
  return GlobalMemory::pointer(address);
}

void write_global(const Accessor& by, std::uint64_t address, int bytes, const std::byte* data) {
  Launch& launch = by.warp.launch;
  launch.memory.check(address, static_cast<std::uint64_t>(bytes), true);
  const bool rewrites = overwrite(GlobalMemory::pointer(address), data, bytes);
  if (!rewrites) ++launch.progress;
  const Check check(by, Space::Global, address, rewrites);
  for_each_global_cell(by.warp, address, bytes, [&](Cell& cell) {
    for (const Stamp reader : cell.readers) {
      const auto* load = reader.exists() ? source_of(launch, reader).as<inst::Load>() : nullptr;
      if (load != nullptr && load->read_only) check.report("not read-only", "writes", "read", reader);
    }
    check.write(cell);
  });
}

}  // namespace kiln::gpu::sim
