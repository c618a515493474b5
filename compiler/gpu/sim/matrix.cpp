// The matrix instructions.

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "compiler/gpu/sim/fragments.h"
#include "compiler/gpu/sim/machine.h"
#include "compiler/gpu/sim/matrix_sums.h"
#include "compiler/gpu/sim/shared_operand.h"
#include "runtime/support/fma.h"

namespace kiln::gpu::sim {
namespace {

constexpr int kGroupWarps = 4;
constexpr int kWarpRows = 16;

/// Turns encodings into the type that products are summed in: `float`, `double` or a wrapping `std::uint32_t`.
template <typename Sum>
class Widener {
 public:
  Widener(DType type, bool is_tf32)
      : type_(type),
        table_(is_float(type) && size_of(type) < 4 ? values_of(type) : nullptr),
        mask_(is_tf32 && type == DType::F32 ? 0xFFFFE000 : ~Bits{0} >> (64 - width_of(type))) {}

  /// Ignores the bits above the element's.
  Sum operator()(Bits bits) const {
    bits &= mask_;
    if constexpr (std::is_same_v<Sum, float>) {
      return table_ != nullptr ? table_[bits] : std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    } else if constexpr (std::is_same_v<Sum, double>) {
      return std::bit_cast<double>(bits);
    } else {
      return type_ == DType::I8 ? static_cast<Sum>(static_cast<std::int8_t>(bits)) : static_cast<Sum>(bits);
    }
  }

 private:
  DType type_;
  const float* table_;
  Bits mask_;
};

double multiply_add(double a, double b, double c) { return fused_multiply_add(a, b, c); }
std::uint32_t multiply_add(std::uint32_t a, std::uint32_t b, std::uint32_t c) { return a * b + c; }

int products_of(const inst::Mma& shape) {
  return shape.unit == inst::MatrixUnit::Mma && shape.k == 4 && shape.a_type == DType::F16 ? 4 : 1;
}

const FragmentTables& tables_of(Launch& launch, const inst::Mma& shape) {
  const auto [entry, is_new] = launch.fragment_tables.try_emplace(
      {static_cast<int>(shape.unit), shape.m, shape.n, shape.k, size_of(shape.a_type)});
  if (!is_new) return entry->second;
  const int wave = launch.target.wave_width;
  const auto fill = [&](Matrix matrix, int rows, int columns) {
    const int copies = shape.unit == inst::MatrixUnit::WmmaRdna3 && matrix != Matrix::D ? 2 : 1;
    for (int i = 0; i < rows * columns * products_of(shape) * copies / wave; ++i) {
      for (int lane = 0; lane < wave; ++lane) {
        const Element at = element_of(shape, matrix, lane, i);
        entry->second[static_cast<std::size_t>(matrix)].push_back(
            static_cast<std::uint16_t>((at.product * rows + at.row) * columns + at.column));
      }
    }
  };
  fill(Matrix::A, shape.m, shape.k);
  fill(Matrix::B, shape.k, shape.n);
  fill(Matrix::D, shape.m, shape.n);
  return entry->second;
}

/// D += A B for one warp, on row-major arrays.
template <typename Sum>
class Product {
 public:
  Product(Warp& warp, const inst::Mma& shape) : warp_(warp), shape_(shape), tables_(tables_of(warp.launch, shape)) {}

  void gather(Matrix matrix, std::span<const Reg> regs, DType type) {
    const Widener<Sum> widen(type, shape_.unit == inst::MatrixUnit::Mma && matrix != Matrix::D);
    const std::uint16_t* index = tables_[static_cast<std::size_t>(matrix)].data();
    Sum* values = array_of(matrix);
    for (const Reg reg : regs) {
      for (int shift = 0; shift < 32; shift += width_of(type)) {
        for_each_file(reg, [&](const std::byte* lanes) {
          for (int i = 0; i < kFileLanes; ++i) values[*index++] = widen(read_lane<Raw>(lanes, i) >> shift);
        });
      }
    }
  }

  /// Reads this warp's rows of A, or all of B, by the canonical layouts of the PTX manual.
  void read(Matrix matrix, Reg address, const inst::MatrixDescriptor& descriptor, DType type, Stamp stamp) {
    const Widener<Sum> widen(type, true);
    const Accessor by = {warp_, 0, stamp, AccessKind::AsyncProxy};
    const bool is_a = matrix == Matrix::A;
    const OperandPart part{is_a ? warp_.index % kGroupWarps * kWarpRows : 0, is_a ? kWarpRows : shape_.n,
                           size_of(type)};
    Sum* values = array_of(matrix);
    read_operand(by, warp_.uniform(address), descriptor, part, [&](int outer, int k, std::uint32_t bits) {
      values[is_a ? outer * shape_.k + k : k * shape_.n + outer] = widen(bits);
    });
  }

  /// From the "Block Scaling" of `mma`, with both selectors 0: lanes 0 and 1 of each quad give A's, and lane 0 B's.
  void scale(Reg a_scales, Reg b_scales) {
    const auto factor = [&](Reg scales, int lane, int k) {
      return values_of(DType::E8M0)[warp_.word(scales, lane) >> k / 32 * 8 & 0xFF];
    };
    for (int k = 0; k < shape_.k; ++k) {
      for (int row = 0; row < shape_.m; ++row) a_[row * shape_.k + k] *= factor(a_scales, row % 8 * 4 + row / 8, k);
      for (int column = 0; column < shape_.n; ++column) b_[k * shape_.n + column] *= factor(b_scales, column * 4, k);
    }
  }

  void clear_sums() { std::fill_n(d_.begin(), shape_.m * shape_.n, Sum{0}); }

  void multiply_into(std::span<const Reg> regs) {
    for (int product = 0; product < products_of(shape_); ++product) {
      multiply(&a_[product * shape_.m * shape_.k], &b_[product * shape_.k * shape_.n],
               &d_[product * shape_.m * shape_.n]);
    }
    const std::uint16_t* index = tables_[static_cast<std::size_t>(Matrix::D)].data();
    for (const Reg reg : regs) {
      for_each_file(reg, [&](std::byte* lanes) {
        for (int i = 0; i < kFileLanes; ++i) write_lane(lanes, i, d_[*index++]);
      });
    }
  }

 private:
  using Raw = std::conditional_t<sizeof(Sum) == 8, std::uint64_t, std::uint32_t>;

  void multiply(const Sum* a, const Sum* b, Sum* __restrict d) const {
    if constexpr (std::is_same_v<Sum, float>) {
      add_products(adder_of(warp_.launch.target, shape_), shape_, a, b, d);
    } else {
      const int n = shape_.n;
      for (int row = 0; row < shape_.m; ++row, a += shape_.k, d += n) {
        for (int k = 0; k < shape_.k; ++k) {
          for (int column = 0; column < n; ++column) d[column] = multiply_add(a[k], b[k * n + column], d[column]);
        }
      }
    }
  }

  Sum* array_of(Matrix matrix) {
    if (matrix == Matrix::D) return d_.data();
    return matrix == Matrix::A ? a_.data() : b_.data();
  }

  template <typename Visit>
  void for_each_file(Reg reg, const Visit& visit) {
    for (int lane = 0; lane < warp_.width(); lane += kFileLanes) visit(warp_.lanes(warp_.slot(reg), lane));
  }

  Warp& warp_;
  const inst::Mma& shape_;
  const FragmentTables& tables_;
  // Large enough for a warp's part of the largest wgmma.
  std::array<Sum, 1024> a_;
  std::array<Sum, 8192> b_;
  std::array<Sum, 4096> d_;
};

template <typename Sum>
void multiply_fragments(Warp& warp, const inst::Mma& multiply) {
  const std::span<const Reg> operands = warp.instruction().operands;
  const std::span<const Reg> results = warp.instruction().results;
  const auto a_count = static_cast<std::size_t>(multiply.a_registers);
  Product<Sum> product(warp, multiply);
  product.gather(Matrix::A, operands.first(a_count), multiply.a_type);
  product.gather(Matrix::B, operands.subspan(a_count, static_cast<std::size_t>(multiply.b_registers)), multiply.b_type);
  product.gather(Matrix::D, operands.last(results.size()), warp.slot(results[0]).type);
  if constexpr (std::is_same_v<Sum, float>) {
    if (multiply.is_scaled) product.scale(operands.end()[-6], operands.end()[-5]);
  }
  product.multiply_into(results);
}

void require_equal_halves(Warp& warp, std::span<const Reg> regs) {
  for (const Reg reg : regs) {
    for (int lane = 0; lane < 16; ++lane) {
      if (warp.word(reg, lane) != warp.word(reg, lane + 16)) {
        fault("lanes {} and {} must hold the same part of each operand", lane, lane + 16);
      }
    }
  }
}

Actor group_actor(Warp& warp) {
  const auto [entry, is_new] = warp.block.group_actors.try_emplace(warp.index / kGroupWarps);
  if (is_new) entry->second = warp.block.cluster->add_actor();
  return entry->second;
}

/// Hands registers to the wgmma, until its group is awaited.
void lend(Warp& warp, std::span<const Reg> regs, bool are_read, bool are_written) {
  for (const Reg reg : regs) {
    if (warp.slot(reg).watch < 0) continue;
    RegisterHazards& watch = warp.watches[static_cast<std::size_t>(warp.slot(reg).watch)];
    if (are_read && watch.unassigned != 0) fault("reads a variable that is unassigned");
    if (warp.group_fences < watch.needs_fences) fault("no wgmma fence follows the last access to one of its registers");
    watch.busy_until = warp.groups_committed + 1;
    watch.unassigned = 0;
    watch.unlisted = are_written;
  }
}

/// Nothing may touch the operands or the accumulators before the wait, so the sums can be done at once.
template <typename Sum>
void multiply_in_group(Warp& warp, const inst::WarpgroupMma& multiply) {
  const std::span<const Reg> operands = warp.instruction().operands;
  const std::span<const Reg> a = operands.first(multiply.a ? 1 : 4);
  const std::span<const Reg> accumulators = operands.subspan(a.size() + 1);
  const inst::Mma shape = {.m = kWarpRows,
                           .n = multiply.n,
                           .k = 32 / size_of(multiply.a_type),
                           .a_type = multiply.a_type,
                           .b_type = multiply.b_type};
  const Stamp stamp(group_actor(warp), warp.groups_committed + 1, warp.step);
  Product<Sum> product(warp, shape);
  if (multiply.a) {
    product.read(Matrix::A, a[0], *multiply.a, multiply.a_type, stamp);
  } else {
    lend(warp, a, true, false);
    product.gather(Matrix::A, a, multiply.a_type);
  }
  product.read(Matrix::B, operands[a.size()], multiply.b, multiply.b_type, stamp);
  lend(warp, accumulators, !multiply.overwrite, true);
  if (multiply.overwrite) {
    product.clear_sums();
  } else {
    product.gather(Matrix::D, accumulators, warp.slot(accumulators[0]).type);
  }
  product.multiply_into(accumulators);
  visit(warp.block, stamp);
}

}  // namespace

void execute(Warp& warp, const inst::Mma& multiply) {
  warp.require_all_lanes();
  if (multiply.unit == inst::MatrixUnit::WmmaRdna3) {
    const std::span<const Reg> operands = warp.instruction().operands;
    require_equal_halves(warp, operands.first(operands.size() - warp.instruction().results.size()));
  }
  if (multiply.a_type == DType::F64) return multiply_fragments<double>(warp, multiply);
  if (is_float(multiply.a_type)) return multiply_fragments<float>(warp, multiply);
  multiply_fragments<std::uint32_t>(warp, multiply);
}

void execute(Warp& warp, const inst::WarpgroupMma& multiply) {
  warp.require_all_lanes();
  if (is_float(multiply.a_type)) return multiply_in_group<float>(warp, multiply);
  multiply_in_group<std::uint32_t>(warp, multiply);
}

/// A wgmma is one operation of four warps, so a wait by any of them covers the reads of all.
Outcome await_group_multiplies(Warp& warp, int pending) {
  warp.require_all_lanes();
  const Time wanted = warp.groups_committed - pending;
  for (const Warp& other : std::span(&warp - warp.index % kGroupWarps, kGroupWarps)) {
    if (other.groups_committed < wanted) return Outcome::Block;
  }
  warp.groups_complete = std::max(warp.groups_complete, wanted);
  const Actor actor = group_actor(warp);
  warp.clock.learn(actor, wanted);
  for (const Reg reg : warp.instruction().operands) {
    if (warp.slot(reg).watch < 0) continue;
    RegisterHazards& watch = warp.watches[static_cast<std::size_t>(warp.slot(reg).watch)];
    if (watch.busy_until <= warp.groups_complete) watch.unlisted = false;
  }
  return Outcome::Continue;
}

}  // namespace kiln::gpu::sim
