#include "compiler/cpu/emit/tiles.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

namespace kiln::cpu {
namespace {

void nest(Builder& builder, const Domain& domain, int outer, Point point, int width,
          const std::function<void(const Point&)>& visit) {
  if (outer == std::ssize(domain)) {
    if (point.axis == kNoAxis) return visit(point);
    return for_each_piece(builder, domain[point.axis], width,
                          [&](const Vec& start, int count) { visit(point.along(point.axis, start, count)); });
  }
  if (outer == point.axis) return nest(builder, domain, outer + 1, std::move(point), width, visit);
  for_each_piece(builder, domain[outer], 1, [&](const Vec& position, int) {
    nest(builder, domain, outer + 1, point.with(outer, position), width, visit);
  });
}

// Each round swaps one bit of the row's number with one of the lane's. Within 16 bytes machines can interleave two
// rows, and across them swap halves.
void transpose_square(Vecs& rows) {
  const int side = static_cast<int>(rows.size());
  const int group = std::min(side, 16 / size_of(rows[0].type));
  for (int distance = side / 2; distance >= 1; distance /= 2) {
    for (int row = 0; row < side; ++row) {
      if ((row & distance) != 0) continue;
      const auto half = [&](int upper) {
        return shuffle(rows[row], rows[row + distance], side, [&](int lane) {
          if (distance >= group) return ((lane & distance) != 0 ? side : 0) + (lane & ~distance) + upper * distance;
          return lane % 2 * side + lane / group * group + upper * group / 2 + lane % group / 2;
        });
      };
      std::tie(rows[row], rows[row + distance]) = std::pair(half(0), half(1));
    }
  }
}

}  // namespace

Point Point::with(int moved_axis, const Vec& position) const {
  Point moved = *this;
  moved.index[moved_axis] = position;
  return moved;
}

Point Point::along(int lane_axis, const Vec& start, int count) const {
  return {with(lane_axis, start).index, count > 1 ? lane_axis : kNoAxis, count};
}

Point Point::without(int dropped) const {
  Point rest{index, axis > dropped ? axis - 1 : axis, lanes};
  rest.index.erase(rest.index.begin() + dropped);
  return rest;
}

Vec View::address_of(const Vecs& index) const {
  Vec elements = address.builder->integer(0);
  for (std::size_t axis = 0; axis < index.size(); ++axis) elements = elements + index[axis] * strides[axis];
  return offset(address, elements, type);
}

Vec View::read_at(const Vec& first, DType as, int lanes) const {
  for (int lane = 0; lanes > 1 && lookahead.exists() && lane < lanes; lane += kCacheLine / size_of(type)) {
    prefetch(offset(first, lookahead + lane, type), 2);
  }
  return load(first, as, lanes);
}

Vec View::read(const Point& point) const {
  const Vec first = address_of(point.index);
  if (point.axis == kNoAxis || is_contiguous_along(point.axis)) return read_at(first, type, point.lanes);
  Vecs lanes;
  for (int lane = 0; lane < point.lanes; ++lane)
    lanes.push_back(load(offset(first, strides[point.axis] * lane, type), type));
  return join_lanes(lanes);
}

void View::write(const Point& point, const Vec& value) const {
  const Vec first = address_of(point.index);
  if (point.axis == kNoAxis || is_contiguous_along(point.axis)) return store(first, splat(value, point.lanes));
  for (int lane = 0; lane < point.lanes; ++lane)
    store(offset(first, strides[point.axis] * lane, type), lane_of(value, lane));
}

void for_each_piece(Builder& builder, const Range& range, int width,
                    const std::function<void(const Vec&, int)>& visit) {
  const int whole = range.extent / width;
  const int rest = range.extent % width;
  const bool may_stop = range.needed.exists() && range.extent > width;
  Vec count = builder.integer(whole);
  if (may_stop) count = lesser(cast(cast(range.needed + (width - 1), DType::U64) / width, DType::I64), whole);
  builder.loop(count, [&](const Vec& piece) { visit(piece * width, width); });
  if (rest == 0) return;
  builder.when(may_stop ? range.needed > whole * width : builder.truth(true),
               [&] { visit(builder.integer(whole * width), rest); });
}

Vecs fold_pieces(Builder& builder, int extent, int width, bool reverse, Vecs carried,
                 const std::function<Vecs(const Vec&, int, const Vecs&)>& visit) {
  const int whole = extent / width;
  const int rest = extent % width;
  if (reverse && rest != 0) carried = visit(builder.integer(whole * width), rest, carried);
  carried = builder.loop(builder.integer(whole), std::move(carried), [&](const Vec& piece, const Vecs& values) {
    return visit((reverse ? whole - 1 - piece : piece) * width, width, values);
  });
  if (!reverse && rest != 0) carried = visit(builder.integer(whole * width), rest, carried);
  return carried;
}

void for_each_point(Builder& builder, const Domain& domain, int axis, int width,
                    const std::function<void(const Point&)>& visit) {
  nest(builder, domain, 0, {Vecs(domain.size(), builder.integer(0)), axis}, width, visit);
}

void transpose(const Domain& domain, const View& from, int from_axis, const View& to, int to_axis) {
  Builder& builder = *from.address.builder;
  const int widest = std::min(8, builder.machine().vector_bytes() / size_of(from.type));
  // A bool is moved as the byte that it is.
  const DType type = from.type == DType::Bool ? DType::U8 : from.type;
  const auto move_square = [&](const Point& corner, int height, int width) {
    const int side = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(height, width))));
    const Vec source = from.address_of(corner.index);
    const Vec target = to.address_of(corner.index);
    Vecs rows;
    for (int row = 0; row < side; ++row) {
      rows.push_back(row >= height
                         ? rows[0]
                         : resized(from.read_at(offset(source, from.strides[to_axis] * row, type), type, width), side));
    }
    transpose_square(rows);
    for (int row = 0; row < width; ++row)
      store(offset(target, to.strides[from_axis] * row, type), resized(rows[row], height));
  };
  Domain others = domain;
  others[from_axis] = others[to_axis] = {};
  for_each_point(builder, others, kNoAxis, 1, [&](const Point& point) {
    for_each_piece(builder, domain[to_axis], widest, [&](const Vec& top, int height) {
      for_each_piece(builder, domain[from_axis], widest, [&](const Vec& left, int width) {
        move_square(point.with(to_axis, top).with(from_axis, left), height, width);
      });
    });
  });
}

View row_major_view(const Vec& address, const ir::Type& type) {
  View view{address, type.dtype, Vecs(type.shape.size())};
  std::int64_t elements = 1;
  for (int axis = type.rank() - 1; axis >= 0; --axis) {
    view.strides[axis] = address.builder->integer(elements);
    elements *= type.shape[axis];
  }
  return view;
}

}  // namespace kiln::cpu
