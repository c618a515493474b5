// The instructions that move data between registers and memory.

#include <algorithm>

#include "compiler/gpu/sim/machine.h"

namespace kiln::gpu::sim {
namespace {

std::int64_t aligned_address(Warp& warp, int lane, std::int64_t offset, int bytes) {
  const auto address =
      static_cast<std::int64_t>(warp.get(warp.instruction().operands[0], lane) + static_cast<Bits>(offset));
  require_aligned(address, bytes);
  return address;
}

/// An 8 x 8 matrix of 16-bit elements.
using SmallMatrix = std::array<std::array<std::uint16_t, 8>, 8>;
constexpr int kRowBytes = 16;

/// The element in the low (0) or high (1) half of a lane's word.
std::uint16_t& element(SmallMatrix& matrix, int lane, int half, bool transposed) {
  const auto row = static_cast<std::size_t>(lane / 4);
  const auto column = static_cast<std::size_t>(lane % 4) * 2 + static_cast<std::size_t>(half);
  return transposed ? matrix[column][row] : matrix[row][column];
}

}  // namespace

void execute(Warp& warp, const inst::Load& load) {
  const std::vector<Reg>& operands = warp.instruction().operands;
  const std::vector<Reg>& results = warp.instruction().results;
  const DType type = warp.slot(results[0]).type;
  const int bytes = size_of(type) * static_cast<int>(results.size());
  const AccessKind unless_coherent = load.read_only ? AccessKind::ReadOnly : AccessKind::Plain;
  const bool is_words = size_of(type) == 4;
  const Mask loading = warp.where(operands[1]);
  for_each_lane(loading, [&](int lane) {
    const Accessor by = {warp, lane, warp.stamp(lane), load.coherent ? AccessKind::Atomic : unless_coherent};
    const std::int64_t address = aligned_address(warp, lane, load.offset, bytes);
    const std::byte* data = load.space == Space::Shared ? read_shared(by, address, bytes)
                                                        : read_global(by, static_cast<std::uint64_t>(address), bytes);
    if (!is_words) return warp.set(results[0], lane, load_scalar(type, data));
    for (std::size_t i = 0; i < results.size(); ++i) {
      warp.set_word(results[i], lane, read_lane<std::uint32_t>(data, static_cast<int>(i)));
    }
  });
  for_each_lane(warp.active & ~loading, [&](int lane) {
    for (std::size_t i = 0; i < results.size(); ++i) warp.set(results[i], lane, warp.get(operands[2 + i], lane));
  });
}

void execute(Warp& warp, const inst::LoadBuffer& load) {
  const std::vector<Reg>& operands = warp.instruction().operands;
  const std::vector<Reg>& results = warp.instruction().results;
  const DType type = warp.slot(results[0]).type;
  const int bytes = size_of(type) * static_cast<int>(results.size());
  const std::int64_t corner = warp.uniform(operands[0]);
  const std::int64_t common = warp.uniform(operands[2]);
  for_each_lane(warp.active, [&](int lane) {
    for (const Reg result : results) warp.set(result, lane, 0);
  });
  for_each_lane(warp.where(operands[3]), [&](int lane) {
    const std::int64_t own = warp.integer(operands[1], lane);
    const std::int64_t offset = own + common + load.offset;
    if (own < 0 || common < 0 || offset + bytes > INT32_MAX)
      fault("out of bounds: {} and {} are no offsets in a buffer", own, common);
    require_aligned(corner + offset, bytes);
    const std::byte* data =
        read_global({warp, lane, warp.stamp(lane)}, static_cast<std::uint64_t>(corner + offset), bytes);
    for (std::size_t i = 0; i < results.size(); ++i) warp.set(results[i], lane, load_scalar(type, data + 4 * i));
  });
}

void execute(Warp& warp, const inst::Store& store) {
  const std::vector<Reg>& operands = warp.instruction().operands;
  const std::span<const Reg> values = std::span(operands).subspan(2);
  const int bytes = size_of(warp.slot(values[0]).type) * static_cast<int>(values.size());
  const AccessKind unless_coherent = store.scatter ? AccessKind::Scatter : AccessKind::Plain;
  for_each_lane(warp.where(operands[1]), [&](int lane) {
    std::array<std::byte, 16> data;
    write_lane(data.data(), 0, warp.get(values[0], lane));
    for (std::size_t i = 1; i < values.size(); ++i) {
      write_lane(data.data(), static_cast<int>(i), warp.word(values[i], lane));
    }
    const Accessor by = {warp, lane, warp.stamp(lane), store.coherent ? AccessKind::Atomic : unless_coherent};
    const std::int64_t address = aligned_address(warp, lane, store.offset, bytes);
    if (store.space == Space::Shared) return write_shared(by, warp.block, address, bytes, data.data());
    write_global(by, static_cast<std::uint64_t>(address), bytes, data.data());
  });
}

void execute(Warp& warp, const inst::Atomic& atomic) {
  const Instruction& instruction = warp.instruction();
  const DType type = warp.slot(instruction.operands[2]).type;
  const std::span<const Reg> values =
      std::span(instruction.operands).subspan(2, atomic.op == AtomicOp::Cas ? 1 : std::dynamic_extent);
  const int bytes = size_of(type);
  const auto claim = [&](const Accessor& by, std::int64_t address) {
    if (atomic.space == Space::Global) {
      write_global(by, static_cast<std::uint64_t>(address), bytes, nullptr);
      return GlobalMemory::pointer(static_cast<std::uint64_t>(address));
    }
    read_shared(by, address, bytes);  // It must have been written.
    write_shared(by, warp.block, address, bytes, nullptr);
    return warp.block.shared.data() + address;
  };
  if (!instruction.results.empty())
    for_each_lane(warp.active, [&](int lane) { warp.set(instruction.results[0], lane, 0); });
  for_each_lane(warp.where(instruction.operands[1]), [&](int lane) {
    std::int64_t address = aligned_address(warp, lane, 0, bytes * static_cast<int>(values.size()));
    for (const Reg value : values) {
      std::byte* place = claim({warp, lane, warp.stamp(lane), AccessKind::Atomic}, address);
      const Bits old = load_scalar(type, place);
      const Bits expected = warp.get(instruction.operands.back(), lane);
      store_scalar(type, place, updated(atomic.op, type, old, warp.get(value, lane), expected));
      if (!instruction.results.empty()) warp.set(instruction.results[0], lane, old);
      address += bytes;
    }
  });
}

// In both of these, lane 8 m + r gives the address of row r of matrix m.

void execute(Warp& warp, const inst::LoadMatrix& load) {
  warp.require_all_lanes();
  int giver = 0;
  for (const Reg result : warp.instruction().results) {
    SmallMatrix matrix;
    for (auto& row : matrix) {
      const std::int64_t address = aligned_address(warp, giver, load.offset, kRowBytes);
      std::memcpy(row.data(), read_shared({warp, giver, warp.stamp(giver)}, address, kRowBytes), kRowBytes);
      ++giver;
    }
    for (int lane = 0; lane < warp.width(); ++lane) {
      const std::uint32_t high = element(matrix, lane, 1, load.transposed);
      warp.set_word(result, lane, element(matrix, lane, 0, load.transposed) | high << 16);
    }
  }
}

void execute(Warp& warp, const inst::StoreMatrix& store) {
  warp.require_all_lanes();
  int giver = 0;
  for (const Reg value : std::span(warp.instruction().operands).subspan(1)) {
    SmallMatrix matrix;
    for (int lane = 0; lane < warp.width(); ++lane) {
      element(matrix, lane, 0, store.transposed) = static_cast<std::uint16_t>(warp.word(value, lane));
      element(matrix, lane, 1, store.transposed) = static_cast<std::uint16_t>(warp.word(value, lane) >> 16);
    }
    for (const auto& row : matrix) {
      const std::int64_t address = aligned_address(warp, giver, store.offset, kRowBytes);
      write_shared({warp, giver, warp.stamp(giver)}, warp.block, address, kRowBytes,
                   std::as_bytes(std::span(row)).data());
      ++giver;
    }
  }
}

}  // namespace kiln::gpu::sim
