#include "compiler/gpu/units/tcgen05.h"

#include <algorithm>

#include "compiler/gpu/units/wgmma.h"

namespace kiln::gpu {
namespace {

using layout::Numbering;
using Kind = inst::TmemMma::Kind;
using Fence = inst::Fence::Kind;

constexpr int kRows = 128;  // of an instruction, and so the lanes of tensor memory
constexpr int kLaneShift = 16;
constexpr int kWidestMove = 32;  // columns
constexpr int kMbarriers = 4;    // which the commits go round
constexpr int kMbarrierBytes = 8;
constexpr int kSlotBytes = 16;  // for the address, before the mbarriers
constexpr int kScalesInWord = 4;

// ---- Descriptors ----

std::uint64_t encode(const inst::MatrixDescriptor& descriptor) {
  const auto field = [](std::int64_t bytes) { return static_cast<std::uint64_t>(bytes / 16); };
  constexpr std::uint64_t kVersion = std::uint64_t{1} << 46;
  const std::uint64_t swizzle = descriptor.swizzle_bytes == 128 ? 2 : descriptor.swizzle_bytes == 64 ? 4 : 6;
  const std::uint64_t leading = descriptor.transposed ? field(descriptor.leading_bytes) : 0;
  return field(descriptor.offset) + (leading << 16 | field(descriptor.stride_bytes) << 32 | kVersion | swizzle << 61);
}

Kind kind_of(const DotPlan& plan) {
  if (plan.scaled) return plan.scaled->has_nibbles ? Kind::ScaledF4 : Kind::ScaledF8;
  return plan.a.type == DType::F32 ? Kind::Tf32 : is_f8(plan.a.type) ? Kind::F8 : Kind::F16;
}

// `first_scale` is the byte of each word of scales with which this instruction starts.
std::uint32_t describe(const DotPlan& plan, int n, bool a_transposed, bool b_transposed, int first_scale) {
  const auto format = [](DType type) {
    return type == DType::F32 ? 2 : type == DType::F16 || type == DType::F8E4M3 ? 0 : 1;
  };
  constexpr int kSumsInF32 = 1 << 4;
  constexpr int kScalesInE8M0 = 1 << 23;
  const int common = format(plan.a.type) << 7 | format(plan.b.type) << 10 | int{a_transposed} << 15 |
                     int{b_transposed} << 16 | n / 8 << 17 | kRows / 16 << 24;
  return common | (plan.scaled ? first_scale << 4 | kScalesInE8M0 | first_scale << 29 : kSumsInF32);
}

// ---- Places in tensor memory ----

// Each 128 rows of the accumulator have columns of their own.
int column_of(const DotPlan& plan, Element element) {
  const Numbering numbering(plan.result.shape);
  return (numbering.coordinate(element, 0) / kRows << numbering.bits(1)) + numbering.coordinate(element, 1);
}

int accumulator_columns(const DotPlan& plan) {
  return plan.result.shape[0] / kRows << Numbering(plan.result.shape).bits(1);
}

// A column holds four scales for each of 32 rows, and every warp's lanes repeat it.
int scale_columns(const DotOperand& scales) { return scales.shape[0] * scales.shape[1] / 32 / kScalesInWord; }

Reg own_lanes(Emitter& e, const TensorMemory& memory) {
  return e.add(memory.address, e.mul(e.bit_and(e.warp(), 3), 32 << kLaneShift));
}

// Calls `move(address, first register, count)` for each run of this thread's part of the accumulator.
template <typename Move>
void for_each_run(Emitter& e, const DotPlan& plan, const Accumulator& accumulator, const Move& move) {
  std::vector<std::uint32_t> columns;
  for (const Element bit : plan.accumulator.warps) columns.push_back(column_of(plan, bit));
  const Reg own = e.add(own_lanes(e, *accumulator.memory), e.linear(columns, e.warp()));
  const int run = std::min(plan.n & -plan.n, kWidestMove);
  for (const int first : accumulator_fragments(plan)) {
    for (int reg = first; reg < first + plan.n; reg += run)
      move(e.add(own, accumulator.column + column_of(plan, plan.accumulator.element(reg))), reg, run);
  }
}

void store_scales(Emitter& e, const TensorMemory& memory, const DotOperand& operand, const RegisterTile& scales,
                  int column) {
  const Numbering numbering(operand.shape);
  const int outer_axis = 1 - operand.k_axis;
  for (int k = 0; k < operand.shape[operand.k_axis]; k += kScalesInWord) {
    Regs operands = {e.add(own_lanes(e, memory), column)};
    for (int outer = 0; outer < operand.shape[outer_axis]; outer += 32, ++column) {
      Regs bytes;
      for (int i = 0; i < kScalesInWord; ++i)
        bytes.push_back(scales.at(numbering.element(outer_axis, outer) | numbering.element(operand.k_axis, k + i)));
      operands.push_back(e.pack(DType::U32, bytes));
    }
    e.emit(inst::TmemStore{}, operands);
  }
}

// ---- The emitter ----

// Every consumer has finished with tensor memory before any goes on.
void meet(Emitter& e) {
  e.emit(inst::Fence{Fence::BeforeSync});
  e.barrier(inst::Barrier::Scope::Consumers);
  e.emit(inst::Fence{Fence::AfterSync});
}

Reg mbarrier_of(Emitter& e, const TensorMemory& memory, Reg commit) {
  return e.add(memory.mbarriers, e.mul(e.bit_and(commit, kMbarriers - 1), kMbarrierBytes));
}

void await_commits(Emitter& e, const TensorMemory& memory, int pending) {
  const Reg commit = e.sub(e.read(memory.commits), 1 + std::min(pending, kMbarriers - 1));
  e.when(e.less_equal(0, commit), [&] {
    e.emit(inst::MbarrierWait{}, {mbarrier_of(e, memory, commit), e.bit_and(e.div(commit, kMbarriers), 1)});
  });
  e.emit(inst::Fence{Fence::AfterSync});
}

void wait(Emitter& e, const TensorMemory* memory, int pending, const Regs& /*written*/) {
  await_commits(e, *memory, pending);
}

void assign(Emitter& e, const DotPlan& plan, Accumulator& accumulator, const Regs& values) {
  for_each_run(e, plan, accumulator, [&](Reg address, int first, int count) {
    Regs operands = {address};
    operands.insert(operands.end(), values.begin() + first, values.begin() + first + count);
    e.emit(inst::TmemStore{}, operands);
  });
  e.emit(inst::Fence{Fence::TmemStores});
}

Regs read(Emitter& e, const DotPlan& plan, const Accumulator& accumulator) {
  Regs values(plan.accumulator.register_count(), e.constant(DType::F32, 0));
  Regs loaded;
  for_each_run(e, plan, accumulator, [&](Reg address, int first, int count) {
    const Regs run = e.emit(inst::TmemLoad{}, {address}, std::vector(count, DType::F32));
    std::ranges::copy(run, values.begin() + first);
    loaded.insert(loaded.end(), run.begin(), run.end());
  });
  e.emit(inst::Fence{Fence::TmemLoads}, loaded);
  return values;
}

void issue(Emitter& e, const DotPlan& plan, const DotSources& sources, const Accumulator& accumulator,
           bool overwrites) {
  const Reg base = accumulator.memory->address;
  const auto& a = std::get<SharedTile>(sources.a);
  const auto& b = std::get<SharedTile>(sources.b);
  const auto [rows, columns] = std::pair(plan.result.shape[0], plan.result.shape[1]);
  const int n = std::min(columns, plan.instruction->widest_n);
  for (int k = 0; k < plan.a.shape[1]; k += plan.k_step()) {
    const int scale = plan.scaled ? k / plan.k_step() * plan.scaled->per_step() : 0;
    for (int row = 0; row < rows; row += kRows) {
      for (int column = 0; column < columns; column += n) {
        const inst::MatrixDescriptor left = descriptor_at(a, plan.a, k, row);
        const inst::MatrixDescriptor right = descriptor_at(b, plan.b, k, column);
        const Numbering numbering(plan.result.shape);
        const int corner = column_of(plan, numbering.element(0, row) | numbering.element(1, column));
        Regs operands = {e.add(base, accumulator.column + corner), a.address, b.address};
        if (plan.scaled) {
          const int a_scales = plan.first_column + accumulator_columns(plan);
          const int b_scales = a_scales + scale_columns(plan.scaled->a);
          operands.push_back(e.add(base, a_scales + (scale / kScalesInWord * rows + row) / 32));
          operands.push_back(e.add(base, b_scales + (scale / kScalesInWord * columns + column) / 32));
        }
        e.emit(inst::TmemMma{kind_of(plan), describe(plan, n, left.transposed, right.transposed, scale % kScalesInWord),
                             encode(left), encode(right), overwrites && k == 0},
               operands);
      }
    }
  }
}

// An mbarrier is taken again only after its last commit, and scales are replaced only after the products that read
// them.
void start(Emitter& e, const DotPlan& plan, const DotSources& sources, Accumulator& accumulator, const MmaPart& part) {
  const TensorMemory& memory = *accumulator.memory;
  await_commits(e, memory, plan.scaled ? 0 : kMbarriers - 1);
  if (plan.scaled) {
    e.when(e.less(e.warp(), plan.unit().warps), [&] {
      const int column = plan.first_column + accumulator_columns(plan);
      store_scales(e, memory, plan.scaled->a, sources.a_scales, column);
      store_scales(e, memory, plan.scaled->b, sources.b_scales, column + scale_columns(plan.scaled->a));
      e.emit(inst::Fence{Fence::TmemStores});
    });
  }
  meet(e);
  const Reg commit = e.read(memory.commits);
  e.when(e.equal(e.thread(), 0), [&] {
    issue(e, plan, sources, accumulator, part.overwrites);
    e.emit(inst::TmemCommit{}, {mbarrier_of(e, memory, commit)});
  });
  e.assign(memory.commits, e.add(commit, 1));
}

}  // namespace

const MmaEmitter kTcgen05Emitter{
    .can_read = has_descriptor, .assign = assign, .read = read, .start = start, .wait = wait};

int tensor_memory_columns(const DotPlan& plan) {
  const int scales = plan.scaled ? scale_columns(plan.scaled->a) + scale_columns(plan.scaled->b) : 0;
  return (accumulator_columns(plan) + scales + kWidestMove - 1) / kWidestMove * kWidestMove;
}

TensorMemory allocate_tensor_memory(Emitter& e, int columns) {
  const Reg slot = e.address_of(e.allocate(
      {.bytes = kSlotBytes + kMbarriers * kMbarrierBytes, .permanent = true, .purpose = "tensor memory's mbarriers"}));
  TensorMemory memory{.columns = columns, .mbarriers = e.add(slot, kSlotBytes), .commits = e.declare(e.i32(0))};
  e.when(e.equal(e.warp(), 0), [&] { e.emit(inst::TmemAllocate{columns}, {slot}); });
  e.when(e.equal(e.thread(), 0), [&] {
    for (int i = 0; i < kMbarriers; ++i) e.emit(inst::MbarrierInit{}, {mbarrier_of(e, memory, e.i32(i))});
    e.emit(inst::Fence{Fence::MbarrierInit});
  });
  e.emit(inst::Fence{Fence::BeforeSync});
  e.barrier(inst::Barrier::Scope::Block);
  e.emit(inst::Fence{Fence::AfterSync});
  memory.address = e.value(inst::Load{Space::Shared}, {slot, e.boolean(true), e.i32(0)}, DType::I32);
  return memory;
}

void free_tensor_memory(Emitter& e, const TensorMemory& memory) {
  meet(e);
  e.when(e.equal(e.warp(), 0), [&] { e.emit(inst::TmemFree{memory.columns}, {memory.address}); });
}

}  // namespace kiln::gpu
