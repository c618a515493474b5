#pragma once

// Tiles in memory, and the loop nests that walk them.

#include <functional>
#include <vector>

#include "compiler/cpu/llvm/builder.h"
#include "compiler/cpu/plan/plan.h"

namespace kiln::cpu {

inline constexpr int kCacheLine = 64;

/// `lanes` consecutive positions of a tile along `axis`, from `index` on.
struct Point {
  Vecs index;
  int axis = kNoAxis;
  int lanes = 1;

  Point with(int moved_axis, const Vec& position) const;
  Point along(int lane_axis, const Vec& start, int count) const;
  /// The same place in a tile that lacks `dropped`, which is not the axis of the lanes.
  Point without(int dropped) const;
};

/// A tile in working memory or in a tensor.
struct View {
  Vec address;
  DType type = DType::F32;
  Vecs strides;   ///< in elements
  Vec lookahead;  ///< If this exists, reading prefetches what lies so many elements further on.

  bool is_contiguous_along(int axis) const { return strides[axis].known() == 1; }
  Vec address_of(const Vecs& index) const;
  /// The view whose position 0 is `index` of this one.
  View from(const Vecs& index) const { return {address_of(index), type, strides}; }
  /// Contiguous elements at `first`, which is an address in this view.
  Vec read_at(const Vec& first, DType as, int lanes) const;
  /// A scalar if the point has one lane.
  Vec read(const Point& point) const;
  void write(const Point& point, const Vec& value) const;
};

/// One axis of a loop nest.
struct Range {
  int extent = 1;
  Vec needed;  ///< If this exists, positions from it on may be skipped. It is from 0 to `extent`.
};
using Domain = std::vector<Range>;

/// Covers `range` in pieces of `width` positions, and perhaps a shorter last one.
void for_each_piece(Builder& builder, const Range& range, int width,
                    const std::function<void(const Vec& start, int count)>& visit);
/// The same for a whole axis, in either order, with carried values.
Vecs fold_pieces(Builder& builder, int extent, int width, bool reverse, Vecs carried,
                 const std::function<Vecs(const Vec& start, int count, const Vecs&)>& visit);
/// Covers `domain` with points of at most `width` lanes along `axis`.
void for_each_point(Builder& builder, const Domain& domain, int axis, int width,
                    const std::function<void(const Point&)>& visit);

/// Copies a tile between views that are contiguous along different axes.
void transpose(const Domain& domain, const View& from, int from_axis, const View& to, int to_axis);

View row_major_view(const Vec& address, const ir::Type& type);

}  // namespace kiln::cpu
