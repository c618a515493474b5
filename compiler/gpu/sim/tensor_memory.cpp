// Blackwell's tensor memory and tcgen05, from the PTX manual. The descriptors are decoded here, bit by bit.
//
// Loads, stores and products are all asynchronous. One warp's come before another's only by way of their wait or
// commit, a fence before a synchronisation, that synchronisation, and a fence after it.

#include <bit>

#include "compiler/gpu/sim/machine.h"
#include "compiler/gpu/sim/matrix_sums.h"
#include "compiler/gpu/sim/shared_operand.h"

namespace kiln::gpu::sim {
namespace {

using Kind = inst::TmemMma::Kind;

constexpr int kLanes = 128;
constexpr int kWarps = 4;
constexpr int kAllColumns = 512;
constexpr int kSliceRows = 16;

int field(std::uint64_t bits, int first, int width) { return static_cast<int>(bits >> first & ((1U << width) - 1)); }

// Other blocks may have the lower columns, so this one gets the highest.
int first_column(const TensorMemory& memory) { return kAllColumns - memory.columns; }

/// Columns of one warp's lanes, or of all.
class Columns {
 public:
  Columns(Warp& warp, std::int64_t address, int count, int first_warp, int warps)
      : warp_(warp),
        memory_(warp.block.tensor_memory),
        first_(static_cast<int>(address & 0xFFFF) - first_column(memory_)),
        count_(count),
        first_warp_(first_warp),
        warps_(warps) {
    if (address >> 16 != first_warp * 32)
      fault("out of bounds: these lanes of tensor memory start at {}, and not {}", first_warp * 32, address >> 16);
    if (first_ < 0 || first_ + count > memory_.columns)
      fault("out of bounds: {} columns of tensor memory from {}, of {}", count, first_, memory_.columns);
  }

  std::uint32_t& at(int lane, int column) const {
    return memory_.words[(first_ + column) * kLanes + first_warp_ * 32 + lane];
  }

  void read(Stamp stamp) const {
    for_each_cell([&](Cell& cell) {
      if (!cell.writer.exists()) fault("unwritten: reads tensor memory before anything writes it");
      follow(stamp, cell.writer, "reads");
      cell.readers[is_product(stamp) ? 1 : 0] = stamp;
    });
  }

  void write(Stamp stamp) const {
    for_each_cell([&](Cell& cell) {
      for (const Stamp earlier : {cell.writer, cell.readers[0], cell.readers[1]}) follow(stamp, earlier, "writes");
      cell = {stamp};
    });
  }

 private:
  template <typename Visit>
  void for_each_cell(const Visit& visit) const {
    for (int column = first_; column < first_ + count_; ++column) {
      for (int warp = first_warp_; warp < first_warp_ + warps_; ++warp) visit(memory_.cells[column * kWarps + warp]);
    }
  }

  bool is_product(Stamp stamp) const { return stamp.actor() == memory_.products; }

  // One thread's products run in order.
  void follow(Stamp stamp, Stamp earlier, const char* does) const {
    const Clock& known = warp_.tensor_clock;
    if (!earlier.exists() || (is_product(stamp) && is_product(earlier))) return;
    if (earlier.actor() < known.actors() && known[earlier.actor()] >= earlier.time()) return;
    fault("race: {} tensor memory that is used by {}", does, describe(warp_, earlier));
  }

  Warp& warp_;
  TensorMemory& memory_;
  int first_;
  int count_;
  int first_warp_;
  int warps_;
};

Columns own_columns(Warp& warp, std::size_t count) {
  warp.require_all_lanes();
  return {warp, warp.uniform(warp.instruction().operands[0]), static_cast<int>(count), warp.index % kWarps, 1};
}

Stamp next_in(Warp& warp, TensorQueue& queue) {
  if (!queue.actor) queue.actor = warp.block.cluster->add_actor();
  return {*queue.actor, queue.waits + 1, warp.step};
}

inst::MatrixDescriptor decode(std::uint64_t bits, bool transposed) {
  const int swizzle = field(bits, 61, 3);
  if (field(bits, 46, 15) != 1 || swizzle % 2 != 0 || swizzle == 0)
    fault("{:#x} is no descriptor of a swizzled matrix", bits);
  return {16 * field(bits, 0, 14), 16 * field(bits, 16, 14), 16 * field(bits, 32, 14), 256 >> swizzle / 2, transposed};
}

DType type_of(Kind kind, int format) {
  if (kind == Kind::F16 && format < 2) return format == 0 ? DType::F16 : DType::BF16;
  if (kind == Kind::Tf32 && format == 2) return DType::F32;
  if ((kind == Kind::F8 || kind == Kind::ScaledF8) && format < 2) return format == 0 ? DType::F8E4M3 : DType::F8E5M2;
  if (kind == Kind::ScaledF4 && format == 1) return DType::F4E2M1;
  fault("{} is no format of this kind of tcgen05.mma", format);
}

/// One tcgen05.mma.
class Product {
 public:
  Product(Warp& warp, int lane, const inst::TmemMma& multiply)
      : warp_(warp),
        lane_(lane),
        multiply_(multiply),
        stamp_(warp.block.tensor_memory.products, warp.block.tensor_memory.commits + 1, warp.step),
        shape_{.m = kSliceRows,
               .n = 8 * field(multiply.descriptor, 17, 6),
               .a_type = type_of(multiply.kind, field(multiply.descriptor, 7, 3)),
               .b_type = type_of(multiply.kind, field(multiply.descriptor, 10, 3)),
               .is_scaled = multiply.kind >= Kind::ScaledF8} {
    shape_.k = 256 / width_of(shape_.a_type);
    const bool has_types =
        shape_.is_scaled ? field(multiply.descriptor, 23, 1) == 1 : field(multiply.descriptor, 4, 2) == 1;
    if (16 * field(multiply.descriptor, 24, 5) != kLanes || shape_.n % 16 != 0 || shape_.n == 0 || shape_.n > 256 ||
        !has_types)
      fault("{:#x} describes no product of 128 rows into f32", multiply.descriptor);
  }

  void run() const {
    const std::vector<float> a = operand(/*is_a=*/true);
    const std::vector<float> b = operand(/*is_a=*/false);
    const Columns sums(warp_, address(0), shape_.n, 0, kWarps);
    if (!multiply_.overwrite) sums.read(stamp_);
    sums.write(stamp_);
    const int n = shape_.n;
    std::vector<float> d(static_cast<std::size_t>(kSliceRows) * n);
    for (int first = 0; first < kLanes; first += kSliceRows) {
      for (int i = 0; i < kSliceRows * n; ++i)
        d[i] = multiply_.overwrite ? 0 : std::bit_cast<float>(sums.at(first + i / n, i % n));
      add_products(adder_of(warp_.launch.target, shape_), shape_, &a[first * shape_.k], b.data(), d.data());
      for (int i = 0; i < kSliceRows * n; ++i) sums.at(first + i / n, i % n) = std::bit_cast<std::uint32_t>(d[i]);
    }
    visit(warp_.block, stamp_);
  }

 private:
  std::int64_t address(std::size_t i) const { return warp_.integer(warp_.instruction().operands[i], lane_); }

  // Row by row, as [m, k] or [k, n].
  std::vector<float> operand(bool is_a) const {
    const DType type = is_a ? shape_.a_type : shape_.b_type;
    const int count = is_a ? kLanes : shape_.n;
    const int width = width_of(type);
    std::vector<float> values(static_cast<std::size_t>(count) * shape_.k);
    const auto place = [&](int outer, int k) -> float& {
      return values[is_a ? outer * shape_.k + k : k * count + outer];
    };
    const float* table = values_of(type);
    const inst::MatrixDescriptor descriptor =
        decode(is_a ? multiply_.a : multiply_.b, field(multiply_.descriptor, is_a ? 15 : 16, 1) != 0);
    read_operand({warp_, lane_, stamp_, AccessKind::AsyncProxy}, address(is_a ? 1 : 2), descriptor,
                 {0, count, size_of(type)}, [&](int outer, int k, std::uint32_t bits) {
                   if (width == 4) place(outer, 2 * k + 1) = table[field(bits, 4, 4)];
                   place(outer, width == 4 ? 2 * k : k) =
                       width == 32 ? std::bit_cast<float>(bits & 0xFFFFE000) : table[field(bits, 0, width)];
                 });
    if (!shape_.is_scaled) return values;
    const Columns scales(warp_, address(is_a ? 3 : 4), count / 32, 0, kWarps);
    scales.read(stamp_);
    const int first_byte = field(multiply_.descriptor, is_a ? 29 : 4, 2);
    for (int outer = 0; outer < count; ++outer) {
      const std::uint32_t word = scales.at(outer % 32, outer / 32);
      for (int warp = 1; warp < kWarps; ++warp) {
        if (scales.at(32 * warp + outer % 32, outer / 32) != word)
          fault("the four warps' lanes must hold the same scales");
      }
      for (int k = 0; k < shape_.k; ++k)
        place(outer, k) *= values_of(DType::E8M0)[field(word, 8 * (first_byte + k / 32), 8)];
    }
    return values;
  }

  Warp& warp_;
  int lane_;
  const inst::TmemMma& multiply_;
  Stamp stamp_;
  inst::Mma shape_;
};

int issuing_lane(Warp& warp) {
  const int lane = std::countr_zero(warp.active);
  std::optional<Actor>& issuer = warp.block.tensor_memory.issuer;
  if (std::popcount(warp.active) != 1 || issuer.value_or(warp.thread(lane)) != warp.thread(lane))
    fault("race: more than one thread starts products");
  issuer = warp.thread(lane);
  return lane;
}

}  // namespace

void execute(Warp& warp, const inst::TmemAllocate& allocate) {
  warp.require_all_lanes();
  TensorMemory& memory = warp.block.tensor_memory;
  if (!memory.words.empty()) fault("the block has given up its permit to allocate tensor memory");
  const auto columns = static_cast<std::size_t>(allocate.columns);
  memory = {allocate.columns, std::vector<std::uint32_t>(columns * kLanes), std::vector<Cell>(columns * kWarps),
            warp.block.cluster->add_actor()};
  const auto address = std::bit_cast<std::array<std::byte, 4>>(first_column(memory));
  write_shared({warp, 0, warp.stamp(0)}, warp.block, warp.uniform(warp.instruction().operands[0]), 4, address.data());
}

void execute(Warp& warp, const inst::TmemFree& free) {
  warp.require_all_lanes();
  if (free.columns != warp.block.tensor_memory.columns)
    fault("frees other columns of tensor memory than the block has");
  Columns(warp, warp.uniform(warp.instruction().operands[0]), free.columns, 0, kWarps).write(warp.stamp(0));
  warp.block.tensor_memory.columns = 0;
}

void execute(Warp& warp, const inst::TmemLoad& /*load*/) {
  const std::vector<Reg>& results = warp.instruction().results;
  const Columns columns = own_columns(warp, results.size());
  columns.read(next_in(warp, warp.tensor_loads));
  for (int column = 0; column < std::ssize(results); ++column) {
    warp.watches[warp.slot(results[column]).watch].unlisted = true;
    for (int lane = 0; lane < warp.width(); ++lane) warp.set_word(results[column], lane, columns.at(lane, column));
  }
}

void execute(Warp& warp, const inst::TmemStore& /*store*/) {
  const std::span<const Reg> values = std::span(warp.instruction().operands).subspan(1);
  const Columns columns = own_columns(warp, values.size());
  columns.write(next_in(warp, warp.tensor_stores));
  for (int column = 0; column < std::ssize(values); ++column) {
    for (int lane = 0; lane < warp.width(); ++lane) columns.at(lane, column) = warp.word(values[column], lane);
  }
}

/// Nothing may touch the operands or the accumulator before the commit has arrived, so the sums can be done at once.
void execute(Warp& warp, const inst::TmemMma& multiply) { Product(warp, issuing_lane(warp), multiply).run(); }

void execute(Warp& warp, const inst::TmemCommit& /*commit*/) {
  const int lane = issuing_lane(warp);
  TensorMemory& memory = warp.block.tensor_memory;
  Mbarrier& mbarrier = mbarrier_at(warp, lane, warp.block, warp.integer(warp.instruction().operands[0], lane), true);
  if (warp.clock[mbarrier.actor] < mbarrier.phase) fault("race: the mbarrier's last commit may not have arrived");
  mbarrier.gathering.learn(memory.products, ++memory.commits);
  --mbarrier.pending;
  complete_bytes(mbarrier, 0);
}

void fence_tensor_memory(Warp& warp, inst::Fence::Kind kind) {
  using enum inst::Fence::Kind;
  if (kind == AfterSync) return warp.tensor_clock.learn(warp.clock);
  if (kind == BeforeSync) {
    for (const TensorQueue& queue : {warp.tensor_loads, warp.tensor_stores}) {
      if (queue.actor) warp.clock.learn(*queue.actor, queue.waits);
    }
    return;
  }
  warp.require_all_lanes();
  TensorQueue& queue = kind == TmemLoads ? warp.tensor_loads : warp.tensor_stores;
  if (queue.actor) warp.tensor_clock.learn(*queue.actor, ++queue.waits);
  for (const Reg reg : warp.instruction().operands) warp.watches[warp.slot(reg).watch].unlisted = false;
}

}  // namespace kiln::gpu::sim
