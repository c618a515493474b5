#include "compiler/gpu/lower/emit/global_memory.h"

#include <algorithm>

#include "runtime/abi/variant.h"

namespace kiln::gpu {
namespace {

using Kind = ir::Subscript::Kind;

// The address and the mask of each register of a window. Addresses are 64 bits wide, and what they are made of is as
// narrow as its range.
class Addressing {
 public:
  struct Place {
    Reg address{};
    std::int64_t offset = 0;
    Reg inside{};
  };

  Addressing(Emitter& e, const TensorWindow& window)
      : e_(e),
        window_(window),
        numbering_(window.shape),
        base_(window.address),
        inside_(window.enabled),
        bounds_(window.shape.size()) {
    for (int axis = 0; axis < numbering_.rank(); ++axis) {
      bounds_[axis] = {e.i32(0), e.i32(window.shape[axis]), e.thread_coordinate(window.layout, numbering_, axis)};
    }
    // What does not change from one trip of a loop to the next comes first, so that it can be hoisted.
    for (const TensorWindow::Axis& axis : window.axes) {
      if (axis.kind == Kind::Span) base_ = advance(base_, axis, e.convert(DType::I64, bounds_[axis.tile_axis].thread));
    }
    for (const TensorWindow::Axis& axis : window.axes) {
      if (axis.kind == Kind::Gather) continue;
      base_ = advance(base_, axis, axis.start);
      if (axis.kind == Kind::Point) inside_ = e.bit_and(inside_, in_tensor(axis, axis.start));
      if (axis.kind == Kind::Span) bound_span(axis);
    }
  }

  Place place(int reg) {
    const Element element = window_.layout.element(reg);
    Place place{base_, 0, inside_};
    for (int axis = 0; axis < numbering_.rank(); ++axis) {
      const Bounds& bounds = bounds_[axis];
      const int coordinate = numbering_.coordinate(element, axis);
      place.inside = e_.bit_and(place.inside, e_.less_equal(e_.sub(bounds.first, bounds.thread), coordinate));
      place.inside = e_.bit_and(place.inside, e_.less(coordinate, e_.sub(bounds.end, bounds.thread)));
    }
    for (const TensorWindow::Axis& axis : window_.axes) {
      if (axis.kind == Kind::Gather) {
        place.address = advance(place.address, axis, axis.indices[reg]);
        place.inside = e_.bit_and(place.inside, in_tensor(axis, axis.indices[reg]));
      } else if (axis.kind == Kind::Span) {
        const int coordinate = numbering_.coordinate(element, axis.tile_axis);
        if (e_.constant_of(axis.stride) == Bits{1}) {
          place.offset += std::int64_t{coordinate} * size_of(window_.type);
        } else {
          place.address = advance(place.address, axis, e_.constant(DType::I64, static_cast<Bits>(coordinate)));
        }
      }
    }
    return place;
  }

  // The most elements that are side by side both in registers and in memory.
  int widest_vector() const {
    if (!window_.vector_axis) return 1;
    const int axis = vector_axis().tile_axis;
    int width =
        std::min(1 << layout::register_run(window_.layout, numbering_, axis), kVectorBytes / size_of(window_.type));
    while (width > 1 && !gathers_whole_vectors(width)) width /= 2;
    return width;
  }

  Reg starts_aligned(int width) {
    if (vector_axis().kind == Kind::Span) return is_multiple(vector_axis().start, width);
    Reg aligned = e_.boolean(true);
    for (const std::vector<int>& vector : vectors(width))
      aligned = e_.bit_and(aligned, is_multiple(vector_axis().indices[vector[0]], width));
    return aligned;
  }

  // Whether each vector is aligned, and either all inside or all outside.
  Reg vectors_are_whole(int width) {
    const Reg whole = e_.bit_and(starts_aligned(width), is_multiple(bounds_[vector_axis().tile_axis].end, width));
    return vector_axis().kind == Kind::Span ? whole : e_.bit_and(whole, is_multiple(vector_axis().extent, width));
  }

  // How many elements of the vector at `reg` come before the end.
  Reg elements_left(int reg, int width) {
    if (width == 1 || e_.is_true(vectors_are_whole(width))) return e_.i32(width);
    const int axis = vector_axis().tile_axis;
    const Reg left = e_.sub(bounds_[axis].end, bounds_[axis].thread);
    const Reg in_tile = e_.min(e_.sub(left, numbering_.coordinate(window_.layout.element(reg), axis)), width);
    if (vector_axis().kind == Kind::Span) return in_tile;
    return e_.min(in_tile,
                  e_.convert(DType::I32, e_.clamp(e_.sub(vector_axis().extent, vector_axis().indices[reg]), 0, width)));
  }

  // The registers of each vector, in the order of memory.
  std::vector<std::vector<int>> vectors(int width) const {
    const Layout& layout = window_.layout;
    const auto step = [&](int i) { return i == 0 ? 0 : numbering_.element(vector_axis().tile_axis, i); };
    const Layout firsts = layout::distinct(layout, step(width - 1));
    std::vector<std::vector<int>> all(firsts.register_count());
    for (int first = 0; first < firsts.register_count(); ++first) {
      for (int i = 0; i < width; ++i) all[first].push_back(layout.register_of(firsts.element(first) ^ step(i)));
    }
    return all;
  }

 private:
  // Along one axis of the tile, as `i32`: the positions from `first` to `end` count, and `thread` is this thread's.
  struct Bounds {
    Reg first{};
    Reg end{};
    Reg thread{};
  };

  const TensorWindow::Axis& vector_axis() const { return window_.axes[*window_.vector_axis]; }

  Reg is_multiple(Reg value, int width) { return e_.equal(e_.bit_and(value, width - 1), 0); }

  Reg advance(Reg address, const TensorWindow::Axis& axis, Reg index) {
    return e_.add(address, e_.mul(e_.mul(index, axis.stride), size_of(window_.type)));
  }

  Reg in_tensor(const TensorWindow::Axis& axis, Reg index) {
    return e_.bit_and(e_.less_equal(0, index), e_.less(index, axis.extent));
  }

  void bound_span(const TensorWindow::Axis& axis) {
    const int length = window_.shape[axis.tile_axis];
    const int padded = 1 << numbering_.bits(axis.tile_axis);
    // A start far outside the tensor is as good as one just outside, and cannot make the differences wrap.
    constexpr std::int64_t kFar = std::int64_t{1} << 61;
    const Reg start = e_.clamp(axis.start, -kFar, kFar);
    const Reg end = e_.min(e_.sub(axis.limit, axis.start), e_.sub(axis.extent, start));
    Bounds& bounds = bounds_[axis.tile_axis];
    bounds.first = e_.convert(DType::I32, e_.clamp(e_.sub(0, start), 0, padded));
    bounds.end = e_.convert(DType::I32, e_.clamp(end, 0, length));
  }

  bool gathers_whole_vectors(int width) const {
    for (const std::vector<int>& vector : vectors(width)) {
      for (const TensorWindow::Axis& axis : window_.axes) {
        const auto differs = [&](int reg) { return axis.indices[reg] != axis.indices[vector[0]]; };
        if (axis.kind == Kind::Gather && &axis != &vector_axis() && std::ranges::any_of(vector, differs)) return false;
      }
    }
    return true;
  }

  Emitter& e_;
  const TensorWindow& window_;
  layout::Numbering numbering_;
  Reg base_;
  Reg inside_;
  std::vector<Bounds> bounds_;
};

Regs pick(const Regs& regs, const std::vector<int>& positions) {
  Regs picked;
  for (const int position : positions) picked.push_back(regs[position]);
  return picked;
}

// The widest vector that can be whole, given the tile's own extent.
int whole_vector_width(const Addressing& addressing, const TensorWindow& window) {
  int width = addressing.widest_vector();
  while (width > 1 && window.shape[window.axes[*window.vector_axis].tile_axis] % width != 0) width /= 2;
  return width;
}

Regs load_vector(Emitter& e, const TensorWindow& window, const Addressing::Place& place, const Regs& fill) {
  Regs operands = e.to_memory_form(fill);
  if (e.is_false(place.inside)) return operands;
  operands.insert(operands.begin(), {place.address, place.inside});
  return e.emit(inst::Load{Space::Global, place.offset, false, window.read_only}, operands,
                e.memory_form(window.type, static_cast<int>(fill.size())));
}

}  // namespace

Regs load_global(Emitter& e, const TensorWindow& window, const Regs& fill) {
  Addressing addressing(e, window);
  const int width = whole_vector_width(addressing, window);
  const std::vector<std::vector<int>> vectors = addressing.vectors(width);
  // Both ways give words, so that nothing waits for a load before its value is used.
  const auto load_all = [&](bool whole) {
    Regs parts;
    for (const std::vector<int>& vector : vectors) {
      Regs elements;
      for (const int reg : whole ? std::vector<int>{} : vector) {
        elements.push_back(load_vector(e, window, addressing.place(reg), {fill[reg]})[0]);
      }
      const Regs loaded =
          whole ? load_vector(e, window, addressing.place(vector[0]), pick(fill, vector)) : e.to_memory_form(elements);
      parts.insert(parts.end(), loaded.begin(), loaded.end());
    }
    return parts;
  };
  const Reg whole = width == 1 ? e.boolean(true) : addressing.vectors_are_whole(width);
  const Regs elements =
      e.from_memory_form(window.type, e.branch(whole, [&] { return load_all(true); }, [&] { return load_all(false); }));
  Regs result(fill.size());
  auto next = elements.begin();
  for (const std::vector<int>& vector : vectors) {
    for (const int reg : vector) result[reg] = *next++;
  }
  return result;
}

void store_global(Emitter& e, const TensorWindow& window, const Regs& values) {
  Addressing addressing(e, window);
  const bool scatters = std::ranges::count(window.axes, Kind::Gather, &TensorWindow::Axis::kind) > 0;
  const auto store_all = [&](int width) {
    for (const std::vector<int>& vector : addressing.vectors(width)) {
      const Addressing::Place place = addressing.place(vector[0]);
      if (e.is_false(place.inside)) continue;
      Regs operands = e.to_memory_form(pick(values, vector));
      operands.insert(operands.begin(), {place.address, e.bit_and(place.inside, e.is_owner(window.layout))});
      e.emit(inst::Store{Space::Global, place.offset, false, scatters}, operands);
    }
    return Regs{};
  };
  const int width = whole_vector_width(addressing, window);
  const Reg whole = width == 1 ? e.boolean(true) : addressing.vectors_are_whole(width);
  e.branch(whole, [&] { return store_all(width); }, [&] { return store_all(1); });
}

void update_global(Emitter& e, const TensorWindow& window, ScalarOp op, const Regs& values) {
  Addressing addressing(e, window);
  const auto update_all = [&](int width) {
    for (const std::vector<int>& vector : addressing.vectors(width)) {
      const Addressing::Place place = addressing.place(vector[0]);
      if (e.is_false(place.inside)) continue;
      Regs operands = pick(values, vector);
      operands.insert(operands.begin(),
                      {e.add(place.address, place.offset), e.bit_and(place.inside, e.is_owner(window.layout))});
      e.emit(inst::Atomic{op}, operands);
    }
    return Regs{};
  };
  const bool has_vectors = e.target.has(Feature::AtomicAddVector) && window.type == DType::F32 && op == ScalarOp::Add;
  const int width = has_vectors ? whole_vector_width(addressing, window) : 1;
  const Reg whole = width == 1 ? e.boolean(true) : addressing.vectors_are_whole(width);
  e.branch(whole, [&] { return update_all(width); }, [&] { return update_all(1); });
}

void prefetch(Emitter& e, const TensorWindow& window, int contiguous_axis) {
  Addressing addressing(e, window);
  const layout::Numbering numbering(window.shape);
  const int run = 1 << layout::register_run(window.layout, numbering, contiguous_axis);
  for (int reg = 0; reg < window.layout.register_count(); ++reg) {
    if (numbering.coordinate(window.layout.element(reg), contiguous_axis) % run != 0) continue;
    const Addressing::Place place = addressing.place(reg);
    e.emit(inst::Prefetch{place.offset}, {place.address, e.bit_and(place.inside, e.is_owner(window.layout))});
  }
}

void copy_async(Emitter& e, const TensorWindow& window, const SharedTile& destination, int width) {
  Addressing addressing(e, window);
  const int element_bytes = size_of(window.type);
  e.when(e.is_owner(window.layout), [&] {
    for (const std::vector<int>& vector : addressing.vectors(width)) {
      const Addressing::Place from = addressing.place(vector[0]);
      const SharedAddress to = address_in(e, destination, window.layout.threads(), window.layout.element(vector[0]));
      const Reg bytes =
          e.select(from.inside, e.mul(addressing.elements_left(vector[0], width), element_bytes), e.i32(0));
      e.emit(inst::CopyAsync{width * element_bytes, to.offset, from.offset}, {to.base, from.address, bytes});
    }
  });
}

}  // namespace kiln::gpu
