#include "runtime/device/cpu/services.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <span>
#include <string>
#include <thread>

#include "runtime/device/cpu/thread_pool.h"
#include "runtime/types/scalar_text.h"

namespace kiln::cpu {
namespace {

using Axes = std::span<const BoxAxis>;

struct Positions {
  std::int64_t first = 0;
  std::int64_t last = 0;  // excluded
};

Positions touched(const BoxAxis& axis) {
  if (axis.end <= 0 || axis.start >= axis.end || axis.start <= -axis.count) return {};
  return {std::max<std::int64_t>(-axis.start, 0), std::min(axis.count, axis.end - axis.start)};
}

template <typename Element>
void copy_row(std::byte* to, std::int64_t to_stride, const std::byte* from, std::int64_t from_stride,
              std::int64_t count) {
  constexpr std::int64_t kSize = sizeof(Element);
  if (to_stride == kSize && from_stride == kSize) {
    std::memcpy(to, from, static_cast<std::size_t>(count * kSize));
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, kSize);
}

template <typename Element>
void fill_part(std::byte* tile, Axes axes, Positions part, Bits fill) {
  if (part.first >= part.last) return;
  if (axes.size() > 1) {
    for (std::int64_t p = part.first; p < part.last; ++p) {
      fill_part<Element>(tile + p * axes[0].tile_stride, axes.subspan(1), {0, axes[1].count}, fill);
    }
  } else if (auto* row = reinterpret_cast<Element*>(tile); fill == 0) {
    std::memset(row + part.first, 0, static_cast<std::size_t>(part.last - part.first) * sizeof(Element));
  } else {
    std::fill(row + part.first, row + part.last, static_cast<Element>(fill));
  }
}

enum class Direction : std::uint8_t { Load, Store };

template <typename Element>
void copy_axes(Direction direction, std::byte* tensor, std::byte* tile, Axes axes, const Bits* fill) {
  const BoxAxis& axis = axes[0];
  const auto [first, last] = tensor == nullptr ? Positions{} : touched(axis);
  if (fill != nullptr) {
    fill_part<Element>(tile, axes, {0, first}, *fill);
    fill_part<Element>(tile, axes, {last, axis.count}, *fill);
  }
  if (first >= last) return;
  tensor += (axis.start + first) * axis.tensor_stride;
  tile += first * axis.tile_stride;
  if (axes.size() > 1) {
    for (std::int64_t p = 0; p < last - first; ++p) {
      copy_axes<Element>(direction, tensor + p * axis.tensor_stride, tile + p * axis.tile_stride, axes.subspan(1),
                         fill);
    }
  } else if (direction == Direction::Load) {
    copy_row<Element>(tile, sizeof(Element), tensor, axis.tensor_stride, last - first);
  } else {
    copy_row<Element>(tensor, axis.tensor_stride, tile, sizeof(Element), last - first);
  }
}

void copy_box(Direction direction, const Box& box, const Bits* fill) {
  const Axes axes(box.axes, static_cast<std::size_t>(box.rank));
  switch (box.element_bytes) {
    case 1: return copy_axes<std::uint8_t>(direction, box.tensor, box.tile, axes, fill);
    case 2: return copy_axes<std::uint16_t>(direction, box.tensor, box.tile, axes, fill);
    case 4: return copy_axes<std::uint32_t>(direction, box.tensor, box.tile, axes, fill);
    default: return copy_axes<std::uint64_t>(direction, box.tensor, box.tile, axes, fill);
  }
}

void load_box(const Box* box, const Bits* fill) noexcept { copy_box(Direction::Load, *box, fill); }

void store_box(const Box* box) noexcept { copy_box(Direction::Store, *box, nullptr); }

void evaluate_arrays(std::int64_t op, std::int64_t type, std::byte* arrays, std::int64_t count) noexcept {
  const auto scalar_op = static_cast<ScalarOp>(op);
  const auto dtype = static_cast<DType>(type);
  for (std::int64_t i = 0; i < count; ++i) {
    const auto place = [&](int array) { return arrays + (array * count + i) * size_of(dtype); };
    const auto operand = [&](int array) { return array < arity_of(scalar_op) ? load_scalar(dtype, place(array)) : 0; };
    store_scalar(dtype, place(0), evaluate(scalar_op, dtype, dtype, operand(0), operand(1), operand(2)));
  }
}

void await(std::int64_t* flag, std::int64_t value) noexcept {
  const std::atomic_ref<std::int64_t> shared(*flag);
  const auto arrived = [&] { return shared.load(std::memory_order_acquire) == value; };
  // A sleeper keeps the next task waiting, so the spin must outlast a sleep or the threads would sleep by turns.
  if (spin_until(arrived, std::chrono::microseconds(300))) return;
  const auto start = std::chrono::steady_clock::now();
  while (!arrived()) std::this_thread::sleep_for(std::chrono::microseconds(20));
  Stalls& stalls = stalls_of_this_thread();
  ++stalls.count;
  stalls.time += std::chrono::steady_clock::now() - start;
}

void append_tile(std::string& line, DType type, std::span<const std::int64_t> shape, const std::byte*& data) {
  if (shape.empty()) {
    line += format_scalar(type, load_scalar(type, data));
    data += size_of(type);
    return;
  }
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    line += i == 0 ? "[" : ", ";
    append_tile(line, type, shape.subspan(1), data);
  }
  line += ']';
}

void print(Services* self, const char* text, std::int64_t length, const PrintedTile* tiles,
           std::int64_t count) noexcept {
  if (static_cast<Host*>(self)->failed) return;
  std::string line(text, static_cast<std::size_t>(length));
  for (const PrintedTile& tile : std::span(tiles, static_cast<std::size_t>(count))) {
    const std::byte* data = tile.data;
    line += ' ';
    append_tile(line, static_cast<DType>(tile.type), {tile.shape, static_cast<std::size_t>(tile.rank)}, data);
  }
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
}

void record_failure(Services* self, const char* message, std::int64_t length) noexcept {
  Host& host = *static_cast<Host*>(self);
  if (!host.failed.exchange(true)) host.failure = {message, static_cast<std::size_t>(length)};
}

}  // namespace

Stalls& stalls_of_this_thread() {
  thread_local Stalls stalls;
  return stalls;
}

Host::Host() : Services{cpu::load_box, cpu::store_box, evaluate_arrays, cpu::await, cpu::print, record_failure} {}

}  // namespace kiln::cpu
