#pragma once

// The ops of block IR, beyond those that it keeps from tile IR. Below, (a, b) lists an op's operands.

#include <string>
#include <string_view>

#include "compiler/gpu/units/bulk_copy.h"
#include "compiler/gpu/units/dot_plan.h"

namespace kiln::gpu::block {

// Layouts and homes

/// (x): a broadcast, a permutation, or a reshape or slice along bit boundaries. It moves nothing.
struct View {
  static constexpr std::string_view kName = "view";
  layout::View view;
};

/// (x): the same tile in the result's home and layout.
struct Convert {
  static constexpr std::string_view kName = "convert_layout";
};

/// (x): element c of the result is element c + `by` of x, where there is one.
struct Shift {
  static constexpr std::string_view kName = "shift";
  std::vector<int> by;
  bool is_within_threads = false;  ///< Otherwise it goes through shared memory.
};

/// (whole, other): `other` in the box of shape `part` at `offsets`, and `whole` around it.
struct Blend {
  static constexpr std::string_view kName = "blend";
  std::vector<int> offsets;
  ir::Shape part;
};

/// (x, positions): as in tile IR.
struct Gather {
  static constexpr std::string_view kName = "gather";
  int axis = 0;
};

/// () or (initial value): a tile in shared memory, for `WritePart` to fill.
struct Allocate {
  static constexpr std::string_view kName = "allocate";
};

/// (whole, step): part number `step` along `axis` of a tile in shared memory.
struct ReadPart {
  static constexpr std::string_view kName = "read_part";
  int axis = 0;
};

/// (whole, part, step)
struct WritePart {
  static constexpr std::string_view kName = "write_part";
  int axis = 0;
};

/// (scalar): thread 0's value, for all threads.
struct Share {
  static constexpr std::string_view kName = "share";
};

// Reductions and scans, whose region is the combiner

struct Fold {
  int axis = 0;
  int components = 1;
  std::optional<std::vector<Bits>> identity;  ///< A combiner that has one also commutes.
};

/// (x...)
struct Reduce : Fold {
  static constexpr std::string_view kName = "reduce";
};

/// `ScanOp` names its operands.
struct Scan : Fold {
  static constexpr std::string_view kName = "scan";
  /// How the positions past the end are left out. Few tiles of a chain have any, so a branch may pay.
  enum class Masking : std::uint8_t { None, PastShape, PastLive, PastLiveInBranch, WholeScanInBranch };
  /// How a tile of an `across` scan learns what came before it.
  enum class Chain : std::uint8_t { None, Loop, LookBack };
  bool reverse = false;
  bool exclusive = false;
  bool has_init = false;
  std::optional<int> across;
  Masking masking = Masking::None;
  Chain chain = Chain::None;
};

// Global memory. The subscripts' operands follow the first, as in tile IR.

struct Access : ir::TensorAccess {
  ir::Type tile;
  std::optional<int> contiguous_axis;  ///< of the tile
  bool read_only = false;              ///< Nothing in this launch writes the tensor.
};

/// (fill, ...)
struct Load : Access {
  static constexpr std::string_view kName = "load";
  bool realigns = false;  ///< Its rows are unaligned, and worth loading in vectors all the same.
};

/// (value, ...), and for an atomic the further operand and the result that it may have in tile IR.
struct Store : Access {
  static constexpr std::string_view kName = "store";
  std::optional<AtomicOp> atomic;
  int site = -1;               ///< as in `inst::MemoryEffect`
  std::optional<Boxes> boxes;  ///< in which a bulk engine could store it
  int private_entries = 0;     ///< of the copy in shared memory in which an atomic gathers first
};

/// (unused, ...): into L2.
struct Prefetch : Access {
  static constexpr std::string_view kName = "prefetch";
};

/// (value, ...): starts a store by a bulk engine.
struct BulkStore : Access {
  static constexpr std::string_view kName = "store.bulk";
  BulkAccess bulk;
};

/// Until no `BulkStore` needs shared memory.
struct WaitStores {
  static constexpr std::string_view kName = "wait stores";
};

/// (condition): an `assert`, which traps, or a `require`, which leaves `code` for the host.
struct Check {
  static constexpr std::string_view kName = "check";
  std::string message;
  std::optional<Bits> code;
};

// Matrix units

/// (a, b, accumulator), and the scales of a and b if its plan has any. If its result is in flight, it only starts the
/// product.
struct Mma {
  static constexpr std::string_view kName = "mma";
  const DotPlan* plan = nullptr;
  bool overwrites = false;  ///< The accumulator is zeros, so it is not read.
  bool repeats_a = false;   ///< A is the same in every trip of the loop around it.
  bool lags = false;        ///< Its last step along k is left to that loop's next trip, or to its end.
};

/// (a): packs a later `Mma`'s A as its instruction takes it, which frees the registers that it was worked out in.
struct ReadyOperand {
  static constexpr std::string_view kName = "ready_operand";
  const DotPlan* plan = nullptr;
};

/// (in-flight tile..., operand in shared memory...): waits until at most `pending` products are unfinished, the latest
/// ones. It gives the tiles in registers. The operands were in use until now.
struct WaitMma {
  static constexpr std::string_view kName = "wait mma";
  const MatrixUnit* unit = nullptr;
  int pending = 0;
};

/// For the whole block, before any role.
struct AllocateTensorMemory {
  static constexpr std::string_view kName = "allocate_tmem";
  int columns = 0;
};

struct FreeTensorMemory {
  static constexpr std::string_view kName = "free_tmem";
};

// Rings. A ring has a cursor for the side that fills it and one for the side that reads it.

/// Buffers in shared memory that a loop goes round. Each stage holds one of each of the `parts`.
struct Ring {
  static constexpr std::string_view kName = "ring";
  struct Part {
    ir::Type type;
    layout::SharedLayout layout;
    int offset = 0;
  };
  int stages = 0;
  int stage_bytes = 0;
  std::vector<Part> parts;
  /// With these, each stage has an mbarrier for full and one for empty, and the two sides may be different warps.
  /// Without them, all threads fill and read it in step, between `Barrier`s.
  int reading_warps = 0;
  bool is_filled_by_threads = false;  ///< All of a producer's threads `Copy` into it, beside any bulk engine.

  bool has_mbarriers() const { return reading_warps > 0; }
};

/// (ring...): sets up their mbarriers. A `Barrier` must follow.
struct InitRings {
  static constexpr std::string_view kName = "init";
};

/// (ring): the next stage to fill, once it is free. Its guard picks the thread that starts the `BulkLoad`s.
struct AcquireEmpty {
  static constexpr std::string_view kName = "acquire_empty";
  int bulk_bytes = 0;        ///< that will arrive in it by `BulkLoad`
  std::optional<int> stage;  ///< in a loop's prologue, which leaves the cursor alone
};

/// (stage, ...): each thread starts copying its own elements.
struct Copy : Access {
  static constexpr std::string_view kName = "copy";
  const CopyEngine* engine = nullptr;
  int part = 0;
  int vector_width = 1;
};

/// (stage, ..., whether few blocks read this tile): one thread starts copying the whole tile.
struct BulkLoad : Access {
  static constexpr std::string_view kName = "copy.bulk";
  BulkAccess bulk;
  int part = 0;
};

/// (stage, tile): from registers.
struct Fill {
  static constexpr std::string_view kName = "fill";
  int part = 0;
};

/// (ring): all the copies into the acquired stage have started.
struct Commit {
  static constexpr std::string_view kName = "commit";
};

/// Until the `Copy`s of at most `pending` stages are unfinished.
struct WaitCopies {
  static constexpr std::string_view kName = "wait copies";
  int pending = 0;
};

/// (ring): the next stage to read, once it has arrived.
struct AcquireFull {
  static constexpr std::string_view kName = "acquire_full";
  bool fences = false;  ///< A matrix unit reads what threads have copied into it.
};

/// (stage, ...): a bulk engine stops only at the end of the tensor. If a span along one of `axes` ends before that and
/// within this tile, all consumers together put zeros past its end.
struct Clip : Access {
  static constexpr std::string_view kName = "clip";
  std::vector<int> axes;  ///< of the tensor
  int part = 0;
};

/// (stage): one of its tiles.
struct Part {
  static constexpr std::string_view kName = "part";
  int part = 0;
};

/// (ring): the stage `lag` before the reader's cursor may be filled again.
struct Release {
  static constexpr std::string_view kName = "release";
  int lag = 0;
  bool fences = false;  ///< Threads have read it, and an mbarrier alone does not keep a bulk copy behind their reads.
};

/// (ring): moves the reader's cursor on.
struct Advance {
  static constexpr std::string_view kName = "advance";
};

/// (ring): its memory may serve for something else.
struct Free {
  static constexpr std::string_view kName = "free";
};

/// Lets two groups of consumers alternate, starting with the first. A `Barrier` of the block must follow.
struct Turns {
  static constexpr std::string_view kName = "turns";
};

/// (turns): waits until the other group has passed.
struct TakeTurn {
  static constexpr std::string_view kName = "take_turn";
};

/// (turns)
struct PassTurn {
  static constexpr std::string_view kName = "pass_turn";
};

/// Makes this thread's writes to shared memory visible to asynchronous units, after the next barrier.
struct Fence {
  static constexpr std::string_view kName = "fence";
};

struct Barrier {
  static constexpr std::string_view kName = "barrier";
  inst::Barrier::Scope scope = inst::Barrier::Scope::Consumers;
};

// Control, and the grid

/// (count, init...): as in tile IR, but the count may be `i32`. A carried tile that is in flight is updated in place.
struct For {
  static constexpr std::string_view kName = "for";
  bool may_unroll = true;
  bool leaves_early = false;
};

/// (begin, end, step): the region takes the index.
struct StridedFor {
  static constexpr std::string_view kName = "strided_for";
};

/// What some of a block's warps do.
struct Role {
  std::string_view name;
  int first_warp = 0;
  int warps = 0;
  bool is_one_thread = false;  ///< Only its first thread runs it.
  int registers = 0;           ///< that each of its threads takes or keeps; 0 leaves them as launched
};

/// Each role runs its own region. They are listed from the last warps to the first.
struct Specialize {
  static constexpr std::string_view kName = "specialize";
  std::vector<Role> roles;
  int launch_registers = 0;  ///< of each thread
};

/// An `i32`.
struct GridIndex {
  static constexpr std::string_view kName = "grid";
  inst::Index::Kind kind = inst::Index::Kind::BlockX;
};

/// (address of a counter): in thread 0, how many blocks took a ticket before this one.
struct Ticket {
  static constexpr std::string_view kName = "ticket";
};

/// (scalar): the same value, which is known from here on to be in `range`.
struct Assume {
  static constexpr std::string_view kName = "assume";
  Range range;
};

}  // namespace kiln::gpu::block
