#pragma once

// Thread IR: what each thread of a GPU block does. Values are scalars in registers, control flow is structured, and
// each instruction is one of the hardware's or close to it. It is printed as CUDA or HIP, or run by the simulator.
//
// A global address is an `i64`. A shared address is an `i32` count of bytes from the start of the block's shared
// memory, which is a multiple of 1024. A *word* is a `u32` that holds narrower elements, the first in its low bits.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/ir.h"
#include "runtime/abi/image.h"
#include "runtime/types/scalar.h"

namespace kiln::gpu {

/// An index into `Function::registers`.
enum class Reg : std::uint32_t {};
constexpr std::size_t index_of(Reg reg) { return static_cast<std::size_t>(reg); }

/// A register is a constant, a parameter, or the result of one instruction, and then it is visible in the rest of that
/// instruction's block. Only the result of a `Declare` ever changes.
struct Register {
  DType type = DType::I32;
  std::optional<Bits> constant;
};

enum class Space : std::uint8_t { Global, Shared };

/// Below, (a, b) -> r lists an instruction's operands and results. An `offset` is in bytes and is added to the address.
namespace inst {

/// -> `i32`
struct Index {
  enum class Kind : std::uint8_t { Thread, BlockX, BlockY, GridX };
  Kind kind = Kind::Thread;
};

/// (x...) -> r, by the language's rules.
struct Compute {
  ScalarOp op = ScalarOp::Add;
};

/// (x, input...) -> r: the program's own assembly, which stands for x. The simulator gives x.
struct Asm {
  ir::Assembly assembly;
};

/// (part...) -> whole: the bits of 2 or 4 values of one type, as one of 2, 4 or 8 bytes. None is `bool`.
struct Pack {};

/// (whole) -> part: undoes `Pack`.
struct Unpack {
  int part = 0;
};

/// (low, high) -> word: two `f32`, each converted to `type`, which is `f16` or `bf16`.
struct PackRounded {
  DType type = DType::BF16;
};

/// (a, b) -> word: `Add`, `Sub` or `Mul` on both elements of two words of `f16` or `bf16`, each rounded to that type.
/// It came with `Feature::MmaAmpere`.
struct ComputePair {
  ScalarOp op = ScalarOp::Add;
  DType type = DType::BF16;
};

/// (a, b, c) -> `i32`: c plus the products of the four bytes of the words a and b. Works on every target.
struct Dot4 {
  bool a_signed = true;
  bool b_signed = true;
};

/// (initial value) -> variable, or () -> variable, which must be assigned before it is read.
struct Declare {};

/// (variable, value)
struct Assign {};

/// (address, predicate, fallback...) -> value...: one aligned access to 1 value of any type but `bool`, or to 2 or 4
/// words. Where the predicate is false it gives the fallbacks and touches nothing.
struct Load {
  Space space = Space::Global;
  std::int64_t offset = 0;
  bool coherent = false;   ///< a relaxed atomic at device scope, of one 4- or 8-byte integer
  bool read_only = false;  ///< Nothing writes this memory during the launch.
};

/// (address, `i32` offset, `i32` offset, predicate) -> value...: a `Load` of global memory with zeros for fallbacks,
/// and no branch. All lanes have the same address and second offset. The offsets are not negative, and their sum is
/// below 2^31.
struct LoadBuffer {
  int offset = 0;
};

/// (address, predicate, value...): as `Load`.
struct Store {
  Space space = Space::Global;
  std::int64_t offset = 0;
  bool coherent = false;
  bool scatter = false;  ///< Threads may store to one place in the same tile, and any of them may win.
};

/// (global address, predicate): a hint to bring that line into L2. Only NVIDIA's GPUs have it.
struct Prefetch {
  std::int64_t offset = 0;
};

/// (address, predicate, value, expected value for `Cas`), perhaps -> the old value, or 0 where the predicate is false.
/// Relaxed, at device scope. A global `Add` of `f32` with no result may have two or four values, each of which is added
/// atomically by itself.
struct Atomic {
  AtomicOp op = AtomicOp::Add;
  Space space = Space::Global;
};

/// (value, n) -> the 4-byte value of another lane. Every lane of the warp takes part. `Up` reads lane - n and `Down`
/// lane + n; where there is no such lane the result is arbitrary.
struct Shuffle {
  enum class Mode : std::uint8_t { Lane, Xor, Up, Down };
  Mode mode = Mode::Lane;
  bool is_in_row = false;  ///< Lanes that are not among its own aligned `kDppRowLanes` count as missing.
};

/// Waits for other threads, and orders shared and global accesses among them.
struct Barrier {
  enum class Scope : std::uint8_t {
    Warp,
    Consumers,  ///< threads 0 to `Function::consumer_threads` - 1
    Block,
    Cluster,
  };
  Scope scope = Scope::Consumers;
};

/// Gives way to other warps inside a spin loop, for about this long.
struct Pause {
  int nanoseconds = 0;
};

/// (shared address, global address, bytes to read): cp.async of `bytes` (4, 8 or 16). What is not read is zeros, and
/// the global address is not touched if nothing is read.
struct CopyAsync {
  int bytes = 16;
  std::int64_t shared_offset = 0;
  std::int64_t global_offset = 0;
};

/// The kinds of asynchronous work that complete in groups, oldest first.
enum class Queue : std::uint8_t { CopyAsync, TensorStore, WarpgroupMma };

/// Closes a group.
struct Commit {
  Queue queue = Queue::CopyAsync;
};

/// Waits until at most `pending` groups are unfinished. For `WarpgroupMma` the operands are the accumulator variables
/// that are read next, so that no read moves above the wait.
struct Await {
  Queue queue = Queue::CopyAsync;
  int pending = 0;
  bool reads_only = false;  ///< for `TensorStore`: only until shared memory has been read
};

/// (shared address) -> 1, 2 or 4 words: ldmatrix m8n8 b16.
struct LoadMatrix {
  bool transposed = false;
  std::int64_t offset = 0;
};

/// (shared address, 1, 2 or 4 words): stmatrix m8n8 b16.
struct StoreMatrix {
  bool transposed = false;
  std::int64_t offset = 0;
};

enum class MatrixUnit : std::uint8_t { Mma, Mfma, WmmaRdna3, WmmaRdna4 };

/// (a..., b..., c...) -> d...: one matrix instruction of a warp, with registers in the vendor's order. There are as
/// many c as d, all `f32`, `i32` or `f64`. a and b are words, or `f64`. `Mma` is always `.row.col`, and there `f32`
/// operands mean TF32.
struct Mma {
  MatrixUnit unit = MatrixUnit::Mma;
  int m = 0;
  int n = 0;
  int k = 0;
  DType a_type = DType::F16;
  DType b_type = DType::F16;
  int a_registers = 0;
  int b_registers = 0;
  /// Two more words follow b, with the `e8m0` scales of a's rows and of b's columns: a byte for each 32 along k.
  bool is_scaled = false;
};

/// The constant fields of a wgmma matrix descriptor.
struct MatrixDescriptor {
  std::int64_t offset = 0;
  int leading_bytes = 0;
  int stride_bytes = 0;
  int swizzle_bytes = 128;  ///< 32, 64 or 128
  bool transposed = false;  ///< M- or N-major
};

/// (shared address of a or 4 words of a, shared address of b, accumulator variable...): wgmma m64nNkK, where K is 32
/// bytes. It adds to the variables in place, asynchronously. `f32` operands mean TF32.
struct WarpgroupMma {
  int n = 0;
  DType a_type = DType::BF16;
  DType b_type = DType::BF16;
  std::optional<MatrixDescriptor> a;  ///< none if a is in registers
  MatrixDescriptor b;
  bool overwrite = false;  ///< The variables become the product alone, so they may be unassigned.
};

/// Blackwell's tensor memory has 128 lanes of 32-bit columns. An address is an `i32`, with the lane above bit 16. A
/// warp reaches only the 32 lanes that its place in a group of four gives it.
///
/// (shared address): one whole warp takes a power of two of columns, and leaves their address there.
struct TmemAllocate {
  int columns = 32;
};

/// (address): the same warp gives them back.
struct TmemFree {
  int columns = 32;
};

/// (address) -> a power of two of 4-byte values: each lane starts to read that many columns.
struct TmemLoad {};

/// (address, value...): as `TmemLoad`.
struct TmemStore {};

/// (address of d, shared address of a, shared address of b, perhaps the addresses of a's and b's scales): one thread
/// starts a tcgen05.mma. The descriptors are encoded as the PTX manual has them, less the operands' base addresses.
struct TmemMma {
  enum class Kind : std::uint8_t { F16, Tf32, F8, ScaledF8, ScaledF4 };
  Kind kind = Kind::F16;
  std::uint32_t descriptor = 0;
  std::uint64_t a = 0;
  std::uint64_t b = 0;
  bool overwrite = false;
};

/// (mbarrier's shared address): it gets an arrival once this thread's earlier `TmemMma`s are done.
struct TmemCommit {};

struct Fence {
  enum class Kind : std::uint8_t {
    WarpgroupMma,  ///< (register...): wgmma.fence. Writes to the operands stay above it.
    Liveness,      ///< (word...): does nothing, but the vendor's compiler must have the words here
    AsyncProxy,    ///< fence.proxy.async.shared::cta
    MbarrierInit,  ///< fence.mbarrier_init.release.cluster
    TmemLoads,     ///< (register...): tcgen05.wait::ld, for the values that the loads gave
    TmemStores,    ///< tcgen05.wait::st
    BeforeSync,    ///< tcgen05.fence::before_thread_sync
    AfterSync,     ///< tcgen05.fence::after_thread_sync
  };
  Kind kind = Kind::AsyncProxy;
};

/// (shared address)
struct MbarrierInit {
  int arrivals = 1;
};

/// (shared address), or (shared address, rank) for that block of the cluster.
struct MbarrierArrive {
  int expected_bytes = 0;  ///< arrive.expect_tx, if not 0
  bool after_copies =
      false;  ///< It arrives once this thread's earlier `CopyAsync`s are done, and does not wait for that.
};

/// (shared address, parity): waits for the phase of that parity to complete.
struct MbarrierWait {};

/// (shared address, mbarrier's shared address, `i32` coordinate...): a TMA load, innermost coordinate first.
struct TensorLoad {
  int map = 0;
  std::uint16_t multicast = 0;  ///< a mask of the cluster's blocks, if not 0
  bool streaming = false;       ///< a hint that these bytes are not read again soon
};

/// (shared address, `i32` coordinate...)
struct TensorStore {
  int map = 0;
};

/// prefetch.tensormap
struct PrefetchTensorMap {
  int map = 0;
};

/// setmaxnreg, for a whole group of four warps.
struct SetRegisters {
  int count = 0;
  bool increase = false;
};

/// (condition): runs the first block, or else the second if there is one.
struct If {
  bool is_likely = false;
};

/// (x) -> x, but the vendor's compiler cannot tell, so it leaves what is made of the result in its rarely run block.
struct Opaque {};

/// (begin, end, step) -> index, visible in the block only. All have one signed type, and the step is positive.
struct For {
  int unroll = 0;  ///< a hint; 0 gives none
};

/// (`bool` variable): runs the block for as long as the variable is true, which may differ among lanes.
struct While {};

/// (value...): one line: the text, then the values with a space before each.
struct Print {
  std::string text;
};

/// Stops the launch with a failed assertion.
struct Trap {
  std::string message;
};

/// Says that the accesses that follow read or write some memory. `plan_shared_memory` and `insert_barriers` work from
/// these, and none is left in a finished function.
struct MemoryEffect {
  Space space = Space::Shared;
  int resource = 0;  ///< a shared buffer, or a class of aliased tensors
  enum class Mode : std::uint8_t { Read, Write, Atomic, Hold };
  Mode mode = Mode::Read;
  int site = -1;  ///< Writes of one site, if not negative, never overlap.
};

/// -> the shared address of a buffer. None is left in a finished function.
struct BufferAddress {
  std::optional<int> buffer;  ///< with none, where the buffers of a block's second iteration start
};

}  // namespace inst

using InstructionKind =
    std::variant<inst::Index, inst::Compute, inst::Asm, inst::Pack, inst::Unpack, inst::PackRounded, inst::ComputePair,
                 inst::Dot4, inst::Declare, inst::Assign, inst::Load, inst::LoadBuffer, inst::Store, inst::Prefetch,
                 inst::Atomic, inst::Shuffle, inst::Barrier, inst::Pause, inst::CopyAsync, inst::Commit, inst::Await,
                 inst::LoadMatrix, inst::StoreMatrix, inst::Mma, inst::WarpgroupMma, inst::TmemAllocate, inst::TmemFree,
                 inst::TmemLoad, inst::TmemStore, inst::TmemMma, inst::TmemCommit, inst::Fence, inst::MbarrierInit,
                 inst::MbarrierArrive, inst::MbarrierWait, inst::TensorLoad, inst::TensorStore, inst::PrefetchTensorMap,
                 inst::SetRegisters, inst::If, inst::Opaque, inst::For, inst::While, inst::Print, inst::Trap,
                 inst::MemoryEffect, inst::BufferAddress>;

struct Instruction;
using Block = std::vector<Instruction>;

struct Instruction {
  InstructionKind kind;
  std::vector<Reg> operands;
  std::vector<Reg> results;
  std::vector<Block> blocks;
  ir::Position position;

  /// Null if the instruction is of another kind.
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
};

inline constexpr std::int64_t kMaxGridWidth = 1 << 21;  ///< HIP counts a grid's threads in 32 bits.

/// One entry point. Its grid is two-dimensional and its blocks one-dimensional.
struct Function {
  std::string name;                 ///< a safe identifier
  int parallel = 0;                 ///< the index, in the kernel as written, of the one that it comes from
  bool waits_for_previous = false;  ///< launch, at its start, so it may be launched before that has ended
  int threads = 0;
  int consumer_threads = 0;  ///< fewer than `threads` only if the rest are a producer
  int packed = 1;            ///< iterations that share the block, each with its own threads and shared memory
  int cluster = 1;
  int resident = 1;                       ///< the second launch bound
  bool divides_without_branches = false;  ///< `u32`s, by what is not a constant
  int shared_bytes = 0;
  int tensor_maps = 0;          ///< the first parameters
  std::vector<Reg> parameters;  ///< the others, none of them `bool`
  std::vector<Register> registers;
  Block body;

  DType type_of(Reg reg) const { return registers[index_of(reg)].type; }
};

struct Program {
  std::vector<std::string> files;   ///< of the instructions' positions
  std::vector<Function> functions;  ///< one for each `LaunchStep` of the launch plan, in order
  LaunchPlan launch_plan;
};

}  // namespace kiln::gpu
