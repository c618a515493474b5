#pragma once

// The state of a simulated launch, and the instructions that change it.

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/gpu/sim/code.h"
#include "compiler/gpu/sim/fault.h"
#include "compiler/gpu/sim/global_memory.h"
#include "compiler/gpu/sim/races.h"
#include "compiler/gpu/sim/tensor_map.h"

namespace kiln::gpu::sim {

/// For each element of each lane's fragment of A, B and D in turn, its index in a row-major array.
using FragmentTables = std::array<std::vector<std::uint16_t>, 3>;

struct Launch {
  const Program& program;
  const Function& function;
  const Target& target;
  const SimulatorOptions& options;
  GlobalMemory& memory;
  Code code;
  std::vector<EncodedMap> maps;
  std::vector<std::byte> initial_file;  ///< holds the constants and the parameters
  std::int32_t grid_x = 0;
  std::uint64_t progress = 0;  ///< counts the events that could end another block's spin loop
  std::map<std::array<int, 5>, FragmentTables> fragment_tables;
};

/// Where warps wait for one another.
struct BarrierState {
  int arrived = 0;
  std::uint64_t held = 0;  ///< how many times
  std::uint32_t step = 0;  ///< of the first to arrive
  Clock gathering;
  Clock latest;
};

struct Mbarrier {
  Actor actor = 0;  ///< of the TMA loads that complete here; its time is the number of the phase, from 1
  Stamp initialised;
  bool fenced = false;  ///< since it was initialised
  int arrivals = 0;
  int pending = 0;
  std::int64_t pending_bytes = 0;
  Time phase = 0;
  Clock gathering;
  Clock latest;
};

/// One thread's TMA stores. The time of both actors is the number of the group, from 1.
struct StoreQueue {
  Actor reads = 0;
  Actor writes = 0;
  Time committed = 0;
};

/// A block's columns of tensor memory. Each of four warps has 32 of its lanes.
struct TensorMemory {
  int columns = 0;
  std::vector<std::uint32_t> words;  ///< by column, and then by lane
  std::vector<Cell> cells;           ///< by column, and then by warp
  Actor products = 0;                ///< of one thread's tcgen05.mmas; the time is the number of the commit, from 1
  std::optional<Actor> issuer;
  Time commits = 0;
};

/// One warp's loads or stores of tensor memory. The time of the actor is the number of the wait, from 1.
struct TensorQueue {
  std::optional<Actor> actor;
  Time waits = 0;
};

struct Cluster;

struct BlockState {
  Cluster* cluster = nullptr;
  int rank = 0;
  std::int32_t x = 0;
  std::int32_t y = 0;
  int running_warps = 0;
  int spare_registers = 0;  ///< given up by `SetRegisters`, for each lane of a warp
  std::vector<std::byte> shared;
  std::vector<Cell> shared_cells;
  SparseCells global_cells;
  BarrierState consumers;
  BarrierState everyone;
  std::map<std::int64_t, Mbarrier> mbarriers;
  std::map<Actor, StoreQueue> store_queues;
  std::map<int, Actor> group_actors;  ///< of the wgmmas of each four warps; the time is the number of the group, from 1
  std::map<Actor, Stamp> visitors;    ///< Work from outside its threads that must end before the block does.
  TensorMemory tensor_memory;
  Clock at_exit;
};

/// What is known of a watched register.
struct RegisterHazards {
  Mask unassigned = 0;
  Time busy_until = 0;    ///< the last group of wgmmas that uses it
  bool unlisted = false;  ///< No `Await` has named it since a wgmma wrote it.
  int needs_fences = 1;   ///< how many the warp must have passed before a wgmma may use it
};

/// A cp.async in flight.
struct PendingCopy {
  std::int64_t to = 0;
  std::uint64_t from = 0;
  int bytes = 0;
  int bytes_read = 0;
  std::uint32_t step = 0;
  Time group = 0;
};

struct CopyQueue {
  std::vector<PendingCopy> copies;
  Time committed = 0;
};

struct Warp {
  Launch& launch;
  BlockState& block;
  int index = 0;  ///< in the block
  Actor first_thread = 0;
  Mask all = 0;
  Mask active = 0;
  std::uint32_t step = 0;
  bool finished = false;
  std::vector<std::array<Mask, 2>> saved;  ///< for each open block, the lanes that rejoin and those that take the else
  std::vector<std::byte> files;
  Time time = 1;
  Clock clock;
  std::uint64_t waits_for = 0;  ///< `BarrierState::held` once its meeting is over, or 0
  std::vector<RegisterHazards> watches;
  std::vector<CopyQueue> copy_queues;  ///< by lane
  Time groups_committed = 0;
  Time groups_complete = 0;
  int group_fences = 0;
  int register_limit = 0;
  TensorQueue tensor_loads;
  TensorQueue tensor_stores;
  Clock
      tensor_clock;  ///< what its accesses to tensor memory know: `clock` as of its last fence after a synchronisation

  int width() const { return launch.target.wave_width; }
  const Instruction& instruction() const { return *launch.code.steps[step].source; }
  const Slot& slot(Reg reg) const { return launch.code.slots[index_of(reg)]; }
  Actor thread(int lane) const { return first_thread + static_cast<Actor>(lane); }
  Viewpoint viewpoint(int lane) const { return {clock, thread(lane)}; }
  Stamp stamp(int lane) const { return {thread(lane), time, step}; }

  /// The register's lanes in the file that holds `lane`.
  std::byte* lanes(const Slot& slot, int lane) {
    return files.data() + slot.offset + (lane < kFileLanes ? 0 : launch.code.file_bytes);
  }
  std::uint32_t word(Reg reg, int lane) { return read_lane<std::uint32_t>(lanes(slot(reg), lane), lane % kFileLanes); }
  void set_word(Reg reg, int lane, std::uint32_t value) {
    write_lane(lanes(slot(reg), lane), lane % kFileLanes, value);
  }
  std::int64_t integer(Reg reg, int lane) { return static_cast<std::int64_t>(get(reg, lane)); }

  Bits get(Reg reg, int lane) {
    const Slot& at = slot(reg);
    if (at.is_wide) return read_lane<Bits>(lanes(at, lane), lane % kFileLanes);
    const auto value = read_lane<std::int32_t>(lanes(at, lane), lane % kFileLanes);
    return at.is_signed ? static_cast<Bits>(value) : static_cast<std::uint32_t>(value);
  }

  void set(Reg reg, int lane, Bits value) {
    const Slot& at = slot(reg);
    if (at.is_wide) return write_lane(lanes(at, lane), lane % kFileLanes, value);
    write_lane(lanes(at, lane), lane % kFileLanes, static_cast<std::uint32_t>(value));
  }

  /// The active lanes in which a `bool` is true.
  Mask where(Reg condition);
  /// Faults unless every lane is active.
  void require_all_lanes() const;
  /// The value of an operand on which all the lanes must agree.
  std::int64_t uniform(Reg reg);
};

/// The blocks that run together. Its actors are its threads; then, if it uses the async proxy, the proxy fences of each
/// thread; then the streams of asynchronous work, as they appear.
struct Cluster {
  std::deque<BlockState> blocks;
  std::vector<Warp> warps;
  BarrierState meeting;
  Actor threads = 0;
  std::uint64_t spins = 0;  ///< since `Launch::progress` was last seen to change
  std::uint64_t progress_seen = 0;

  Actor add_actor();
};

enum class Outcome : std::uint8_t {
  Continue,
  Yield,  ///< The instruction is done, and other warps should have a turn.
  Block,  ///< The instruction must be tried again later.
};

/// Runs a warp until it blocks, yields, ends or has gone round `For` loops `trips` times. False if it could not move.
bool run(Warp& warp, int trips);

/// Checks that nothing still needs the memory of a block whose last warp has ended.
void retire(const Warp& last);

/// How an access may meet others.
enum class AccessKind : std::uint8_t { Plain, Scatter, Atomic, ReadOnly, AsyncProxy };

/// An access by `lane`, or on its behalf by the actor of `stamp`.
struct Accessor {
  Warp& warp;
  int lane;
  Stamp stamp;
  AccessKind access_kind = AccessKind::Plain;
};

// Each of these checks an access for bounds and races, and records it. A write's `data` may be null.
const std::byte* read_shared(const Accessor& by, std::int64_t address, int bytes);
void write_shared(const Accessor& by, BlockState& block, std::int64_t address, int bytes, const std::byte* data);
const std::byte* read_global(const Accessor& by, std::uint64_t address, int bytes);
void write_global(const Accessor& by, std::uint64_t address, int bytes, const std::byte* data);

/// The cells of some bytes of shared memory, which must exist.
std::span<Cell> shared_cells(const Launch& launch, BlockState& block, std::int64_t address, int bytes);
void require_aligned(std::int64_t address, int alignment);
/// An earlier access, for a message.
std::string describe(const Warp& warp, Stamp stamp);

/// The mbarrier at an address, checked for use by `lane`. `is_remote` is for the async proxy and for other blocks.
Mbarrier& mbarrier_at(Warp& warp, int lane, BlockState& block, std::int64_t address, bool is_remote);
void complete_bytes(Mbarrier& mbarrier, std::int64_t bytes);
/// Makes the lane's cp.async in flight a part of the mbarrier's phase.
void complete_copies_at(Warp& warp, int lane, const Mbarrier& mbarrier);
/// Notes that `block` must outlive the access.
void visit(BlockState& block, Stamp stamp);

void execute(Warp& warp, const inst::Load& load);
void execute(Warp& warp, const inst::LoadBuffer& load);
void execute(Warp& warp, const inst::Store& store);
void execute(Warp& warp, const inst::Atomic& atomic);
void execute(Warp& warp, const inst::LoadMatrix& load);
void execute(Warp& warp, const inst::StoreMatrix& store);

void execute(Warp& warp, const inst::CopyAsync& copy);
void execute(Warp& warp, const inst::TensorLoad& load);
void execute(Warp& warp, const inst::TensorStore& store);
void execute(Warp& warp, const inst::Commit& commit);
Outcome execute(Warp& warp, const inst::Await& await);

Outcome execute(Warp& warp, const inst::Barrier& barrier);
void execute(Warp& warp, const inst::Fence& fence);
void execute(Warp& warp, const inst::MbarrierInit& init);
void execute(Warp& warp, const inst::MbarrierArrive& arrive);
Outcome execute(Warp& warp, const inst::MbarrierWait& wait);
Outcome execute(Warp& warp, const inst::SetRegisters& set);

void execute(Warp& warp, const inst::Mma& multiply);
void execute(Warp& warp, const inst::WarpgroupMma& multiply);
Outcome await_group_multiplies(Warp& warp, int pending);

void execute(Warp& warp, const inst::TmemAllocate& allocate);
void execute(Warp& warp, const inst::TmemFree& free);
void execute(Warp& warp, const inst::TmemLoad& load);
void execute(Warp& warp, const inst::TmemStore& store);
void execute(Warp& warp, const inst::TmemMma& multiply);
void execute(Warp& warp, const inst::TmemCommit& commit);
void fence_tensor_memory(Warp& warp, inst::Fence::Kind kind);

}  // namespace kiln::gpu::sim
