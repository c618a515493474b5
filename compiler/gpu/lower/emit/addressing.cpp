#include "compiler/gpu/lower/emit/addressing.h"

#include <algorithm>

#include "runtime/abi/variant.h"

namespace kiln::gpu {

using Kind = ir::Subscript::Kind;

Addressing::Addressing(Emitter& e, const TensorWindow& window, bool is_rare)
    : e_(e),
      window_(window),
      numbering_(window.shape),
      base_(window.address),
      inside_(window.enabled),
      bounds_(window.shape.size()) {
  for (int axis = 0; axis < numbering_.rank(); ++axis) {
    bounds_[axis] = {e.i32(0), e.i32(window.shape[axis]), e.thread_coordinate(window.layout, numbering_, axis)};
    Reg& thread = bounds_[axis].thread;
    if (is_rare && !e.constant_of(thread))
      thread = e.assume(e.value(inst::Opaque{}, {thread}, DType::I32), e.range(thread));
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

Addressing::Place Addressing::place(int reg, int run) {
  const Element element = window_.layout.element(reg);
  Place place{base_, 0, inside_};
  for (int axis = 0; axis < numbering_.rank(); ++axis) {
    const Bounds& bounds = bounds_[axis];
    const int coordinate = numbering_.coordinate(element, axis);
    const int last = coordinate + (run > 1 && axis == vector_axis().tile_axis ? run - 1 : 0);
    place.inside = e_.bit_and(place.inside, e_.less_equal(e_.sub(bounds.first, bounds.thread), last));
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

Reg Addressing::is_near_corner() {
  const std::int64_t elements = INT32_MAX / size_of(window_.type) / std::max(numbering_.rank(), 1);
  Reg is_near = e_.boolean(true);
  for (const TensorWindow::Axis& axis : window_.axes) {
    if (axis.kind != Kind::Span || numbering_.bits(axis.tile_axis) == 0) continue;
    const Reg is_short = e_.less(axis.stride, elements >> numbering_.bits(axis.tile_axis));
    is_near = e_.bit_and(is_near, e_.bit_and(e_.less_equal(0, axis.stride), is_short));
  }
  return is_near;
}

Addressing::Displaced Addressing::displaced(int reg) {
  Displaced place{window_.address, e_.i32(0), e_.i32(0)};
  for (const TensorWindow::Axis& axis : window_.axes) {
    if (axis.kind != Kind::Span || numbering_.bits(axis.tile_axis) == 0) {
      place.corner = advance(place.corner, axis, axis.start);
      continue;
    }
    // With a step that is known to be short and positive, the corner's arithmetic stays in the scalar unit.
    const Reg step = e_.mul(e_.convert(DType::I32, axis.stride), size_of(window_.type));
    place.corner = e_.add(place.corner, e_.mul(axis.start, e_.convert(DType::I64, e_.convert(DType::U32, step))));
    place.own = e_.add(place.own, e_.mul(bounds_[axis.tile_axis].thread, step));
    if (e_.constant_of(axis.stride) != Bits{1})
      place.common =
          e_.add(place.common, e_.mul(step, numbering_.coordinate(window_.layout.element(reg), axis.tile_axis)));
  }
  return place;
}

int Addressing::whole_vector_width() const {
  if (!window_.is_aligned) return 1;
  const int axis = vector_axis().tile_axis;
  int width =
      std::min(1 << layout::register_run(window_.layout, numbering_, axis), kVectorBytes / size_of(window_.type));
  while (width > 1 && (window_.shape[axis] % width != 0 || !gathers_whole_vectors(width))) width /= 2;
  return width;
}

Reg Addressing::starts_aligned(int width) {
  if (vector_axis().kind == Kind::Span) return is_multiple(vector_axis().start, width);
  Reg aligned = e_.boolean(true);
  for (const std::vector<int>& vector : vectors(width))
    aligned = e_.bit_and(aligned, is_multiple(vector_axis().indices[vector[0]], width));
  return aligned;
}

Reg Addressing::vectors_are_whole(int width) {
  const Reg whole = e_.bit_and(starts_aligned(width), is_multiple(bounds_[vector_axis().tile_axis].end, width));
  return vector_axis().kind == Kind::Span ? whole : e_.bit_and(whole, is_multiple(vector_axis().extent, width));
}

Reg Addressing::elements_left(int reg, int width) {
  if (width == 1 || e_.is_true(vectors_are_whole(width))) return e_.i32(width);
  const int axis = vector_axis().tile_axis;
  const Reg left = e_.sub(bounds_[axis].end, bounds_[axis].thread);
  const Reg in_tile = e_.min(e_.sub(left, numbering_.coordinate(window_.layout.element(reg), axis)), width);
  if (vector_axis().kind == Kind::Span) return in_tile;
  return e_.min(in_tile,
                e_.convert(DType::I32, e_.clamp(e_.sub(vector_axis().extent, vector_axis().indices[reg]), 0, width)));
}

std::vector<std::vector<int>> Addressing::vectors(int width) const {
  const Layout& layout = window_.layout;
  const auto step = [&](int i) { return i == 0 ? 0 : numbering_.element(vector_axis().tile_axis, i); };
  const Layout firsts = layout::distinct(layout, step(width - 1));
  std::vector<std::vector<int>> all(firsts.register_count());
  for (int first = 0; first < firsts.register_count(); ++first) {
    for (int i = 0; i < width; ++i) all[first].push_back(layout.register_of(firsts.element(first) ^ step(i)));
  }
  return all;
}

Reg Addressing::advance(Reg address, const TensorWindow::Axis& axis, Reg index) {
  return e_.add(address, e_.mul(e_.mul(index, axis.stride), size_of(window_.type)));
}

Reg Addressing::in_tensor(const TensorWindow::Axis& axis, Reg index) {
  return e_.bit_and(e_.less_equal(0, index), e_.less(index, axis.extent));
}

void Addressing::bound_span(const TensorWindow::Axis& axis) {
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

bool Addressing::gathers_whole_vectors(int width) const {
  for (const std::vector<int>& vector : vectors(width)) {
    for (const TensorWindow::Axis& axis : window_.axes) {
      const auto differs = [&](int reg) { return axis.indices[reg] != axis.indices[vector[0]]; };
      if (axis.kind == Kind::Gather && &axis != &vector_axis() && std::ranges::any_of(vector, differs)) return false;
    }
  }
  return true;
}

}  // namespace kiln::gpu
