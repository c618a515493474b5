// Load realignment. A thread's run of elements that starts r places into a vector is cut out of the vectors around it:
//
//     memory    | a b c d | e f g h |
//     r = 3             d   e f g
//
// Where r is a constant, as in the taps `x[l - 1]` of a stencil, that only renames registers, and the taps share their
// loads. Where it depends on the address, as in rows of odd length, selects and funnel shifts do it.

#include "compiler/gpu/lower/emit/wide_loads.h"

#include <algorithm>

#include "compiler/gpu/lower/emit/addressing.h"
#include "runtime/abi/variant.h"

namespace kiln::gpu {
namespace {

using enum DType;
using Kind = ir::Subscript::Kind;

constexpr std::size_t kRememberedLoads = 16;
constexpr int kVectorWords = kVectorBytes / 4;
constexpr int kLongestRunBytes = 64;

// Whether a vector more on each side of `run` elements from `reg` is still in the same row.
Reg has_margins_in_row(Emitter& e, const TensorWindow& window, int reg, int run) {
  const TensorWindow::Axis& row = window.axes[*window.unit_axis];
  const int margin = kVectorBytes / size_of(window.type);
  const Reg along = e.coordinate(window.layout, layout::Numbering(window.shape), row.tile_axis, reg);
  const auto bound = [&](Reg position) { return e.convert(I32, e.clamp(e.sub(position, row.start), -1, INT32_MAX)); };
  return e.bit_and(e.less_equal(bound(e.constant(I64, margin)), along),
                   e.less_equal(along, bound(e.sub(row.extent, run + margin))));
}

// Whether the tensor has no gaps, and a vector more on each side of all the thread's runs. Addresses then grow with
// every coordinate, so only the first run and the last need checking.
Reg has_margins_in_tensor(Emitter& e, const TensorWindow& window, const Addressing::Place& first,
                          const Addressing::Place& last, int run) {
  Reg is_dense = e.boolean(true);
  Reg elements = e.constant(I64, 1);
  for (auto axis = window.axes.rbegin(); axis != window.axes.rend(); ++axis) {
    const Reg is_lone = e.bit_and(e.equal(axis->extent, 1), e.less_equal(0, axis->stride));
    is_dense = e.bit_and(is_dense, e.bit_or(e.equal(axis->stride, elements), is_lone));
    elements = e.mul(elements, axis->extent);
  }
  const auto offset = [&](const Addressing::Place& place) {
    return e.add(e.sub(place.address, window.address), place.offset);
  };
  const Reg most = e.sub(e.mul(e.sub(elements, run), size_of(window.type)), kVectorBytes);
  return e.bit_and(is_dense, e.bit_and(e.less_equal(kVectorBytes, offset(first)), e.less_equal(offset(last), most)));
}

// All but a vector's worth of the words, from that many bytes in.
Regs funnel(Emitter& e, Regs words, Reg bytes, int element_bytes) {
  for (int step = kVectorWords / 2; step > 0; step /= 2) {
    const Reg stays = e.equal(e.bit_and(bytes, step * 4 & -element_bytes), 0);
    for (std::size_t i = 0; i + step < words.size(); ++i) words[i] = e.select(stays, words[i], words[i + step]);
    words.resize(words.size() - step);
  }
  const Reg bits = e.convert(U64, e.mul(e.bit_and(bytes, 3), 8));
  for (std::size_t i = 0; i + 1 < words.size() && element_bytes < 4; ++i)
    words[i] = e.convert(U32, e.binary(ScalarOp::Shr, e.pack(U64, {words[i], words[i + 1]}), bits));
  words.pop_back();
  return words;
}

// A thread at an end of the span, or of the tensor, loads element by element.
Regs load_realigned(Emitter& e, const TensorWindow& window, Reg fill, int run) {
  Addressing addressing(e, window);
  const std::vector<std::vector<int>> runs = addressing.vectors(run);
  const int run_bytes = run * size_of(window.type);
  const Regs blank = e.to_memory_form(Regs(kVectorBytes / size_of(window.type), fill));
  std::vector<Addressing::Place> places;
  const Reg has_margins =
      has_margins_in_tensor(e, window, addressing.place(runs.front()[0]), addressing.place(runs.back()[0]), run);
  Reg is_regular = e.boolean(true);
  for (const std::vector<int>& regs : runs) {
    Addressing::Place& place = places.emplace_back(addressing.place(regs[0]));
    place.inside = e.bit_and(e.bit_and(place.inside, addressing.place(regs.back()).inside),
                             e.bit_or(has_margins, has_margins_in_row(e, window, regs[0], run)));
    const Reg is_outside = e.equal(addressing.place(regs[0], run).inside, 0);
    is_regular = e.bit_and(is_regular, e.bit_or(place.inside, is_outside));
  }
  const auto misalignment = [&](const Addressing::Place& place) { return e.bit_and(place.address, kVectorBytes - 1); };

  // Both ways give words as they lie in memory, so that nothing waits for a load before its value is used.
  const auto load_vectors = [&] {
    Regs words;
    for (const Addressing::Place& place : places) {
      Regs operands = {e.sub(place.address, misalignment(place)), place.inside};
      operands.insert(operands.end(), blank.begin(), blank.end());
      for (int offset = 0; offset <= run_bytes; offset += kVectorBytes) {
        const inst::Load load{.offset = place.offset + offset, .read_only = true};
        std::ranges::copy(e.emit(load, operands, std::vector(kVectorWords, U32)), std::back_inserter(words));
      }
    }
    return words;
  };
  const auto load_elements = [&] {
    const Regs values = load_global(e, window, Regs(window.layout.register_count(), fill));
    Regs words;
    for (const std::vector<int>& regs : runs) {
      Regs elements;
      for (const int reg : regs) elements.push_back(values[reg]);
      std::ranges::copy(e.to_memory_form(elements), std::back_inserter(words));
      words.insert(words.end(), blank.begin(), blank.end());
    }
    return words;
  };
  const Regs words = e.branch(is_regular, load_vectors, load_elements);

  Regs result(window.layout.register_count());
  const std::ptrdiff_t count = run_bytes / 4 + kVectorWords;
  for (std::ptrdiff_t i = 0; i < std::ssize(runs); ++i) {
    const Reg bytes = e.select(is_regular, e.convert(I32, misalignment(places[i])), e.i32(0));
    const Regs elements = e.from_memory_form(
        window.type,
        funnel(e, {words.begin() + i * count, words.begin() + (i + 1) * count}, bytes, size_of(window.type)));
    for (int j = 0; j < run; ++j) result[runs[i][j]] = elements[j];
  }
  return result;
}

}  // namespace

Regs Loader::load(const TensorWindow& window, const Regs& fill, bool realigns) {
  const bool may_read_more = window.read_only && window.unit_axis &&
                             std::ranges::count(window.axes, Kind::Gather, &TensorWindow::Axis::kind) == 0 &&
                             std::ranges::count(fill, fill[0]) == std::ssize(fill);
  if (!may_read_more) return load_global(e_, window, fill);
  if (window.is_aligned) {
    std::optional<Regs> shifted = load_shifted(window, fill);
    return shifted ? std::move(*shifted) : load_once(window, fill, /*is_for_tap=*/false);
  }
  const int axis = window.axes[*window.unit_axis].tile_axis;
  const int run = std::min(1 << layout::register_run(window.layout, layout::Numbering(window.shape), axis),
                           kLongestRunBytes / size_of(window.type));
  if (!realigns || run * size_of(window.type) < kVectorBytes || window.shape[axis] % run != 0)
    return load_global(e_, window, fill);
  return load_realigned(e_, window, fill[0], run);
}

// Other loads that repeat are left alone: they may be there to save registers.
Regs Loader::load_once(const TensorWindow& window, const Regs& fill, bool is_for_tap) {
  const auto known = std::ranges::find_if(latest_, [&](const Loaded& one) {
    return (is_for_tap || one.is_for_tap) && one.scope == e_.scope() && one.window == window && one.fill == fill;
  });
  if (known != latest_.end()) return known->values;
  if (latest_.size() == kRememberedLoads) latest_.pop_front();
  return latest_.emplace_back(Loaded{window, fill, load_global(e_, window, fill), e_.scope(), is_for_tap}).values;
}

std::optional<Regs> Loader::load_shifted(const TensorWindow& window, const Regs& fill) {
  const Addressing addressing(e_, window);
  const TensorWindow::Axis& row = window.axes[*window.unit_axis];
  const int width = addressing.whole_vector_width();
  const auto [base, offset] = e_.split_offset(row.start);
  const int by = static_cast<int>(offset & (width - 1));
  if (by == 0 || !e_.range(base).is_multiple_of(width)) return std::nullopt;

  // A shifted span's start and limit have one offset. Without it their difference keeps its alignment.
  const auto [limit, limit_offset] = e_.split_offset(row.limit);
  const Reg count = e_.add(e_.sub(e_.convert(I64, limit), e_.convert(I64, base)), limit_offset - offset);
  const bool ends_between_vectors = e_.range(count).is_multiple_of(width);
  std::array<Regs, 2> around;
  for (int side = 0; side < 2; ++side) {
    TensorWindow aligned = window;
    TensorWindow::Axis& moved = aligned.axes[*window.unit_axis];
    moved.start = e_.add(e_.convert(I64, base), offset - by + side * width);
    moved.limit = ends_between_vectors ? e_.add(e_.convert(I64, limit), limit_offset - by + side * width) : row.extent;
    around[side] = load_once(aligned, fill, /*is_for_tap=*/true);
  }
  const layout::Numbering numbering(window.shape);
  const Reg live = e_.convert(I32, e_.clamp(count, 0, window.shape[row.tile_axis]));
  Regs result(fill.size());
  for (const std::vector<int>& regs : addressing.vectors(width)) {
    for (int i = 0; i < width; ++i) {
      const Reg is_live = ends_between_vectors
                              ? e_.boolean(true)
                              : e_.less(e_.coordinate(window.layout, numbering, row.tile_axis, regs[i]), live);
      result[regs[i]] = e_.select(is_live, around[(i + by) / width][regs[(i + by) % width]], fill[0]);
    }
  }
  return result;
}

}  // namespace kiln::gpu
