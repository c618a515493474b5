#pragma once

// Which positions of a tile are padding. A mask is a recipe for a `bool` tile, and IR is made of it only on demand.

#include <deque>
#include <optional>
#include <vector>

#include "compiler/ir/builder.h"
#include "frontend/check/padding.h"

namespace kiln::check::padding {

using Axes = std::vector<int>;

struct Pattern;

/// A pattern, with the axis of a tile along which each of its own axes lies. Along the others it repeats.
struct Mask {
  const Pattern* pattern = nullptr;
  Axes axes;

  int span() const;
  bool is_whole_span() const;
  /// Whether it is a part of the span, as after a slice or a `concat`.
  bool is_cut() const;
  bool is_lost() const;
  /// Whether padding may be left out by it. One position that was picked from a tile stands for no axis, so it may not.
  bool is_usable() const { return !is_lost() && !axes.empty(); }
  bool varies_along(int axis) const;
  bool operator==(const Mask&) const = default;
};

/// The live positions of a span, or what one op makes of another pattern.
struct Pattern {
  struct Step {
    Mask source;
    ir::Shape from;  ///< The source is spread to this shape,
    ir::OpKind op;   ///< and goes through a `Reshape`, a `Slice`, an `Insert` or a `Reduce` that says if any is live,
    ir::Shape to;    ///< which gives this shape.
    bool is_part = false;  ///< In an `Insert` it is the part, and the whole is live; or else the other way round.
    Axes kept;             ///< The result varies along these axes alone, which are the pattern's.

    bool operator==(const Step&) const = default;
  };

  int span = 0;
  std::optional<Step> step;
  const Pattern* cut = nullptr;  ///< the latest `Slice` or `Insert` on the way here
  bool is_lost = false;          ///< Nothing is known but the axes.
  int depth = 0;
  mutable std::vector<const Pattern*> derived;
};

/// What the sizes tell of the count of a span's live positions.
struct LiveCount {
  int least = 1;
  int multiple = 1;
};

/// Makes masks so that equal ones compare equal. Below, `from` is the shape of the tile that has the mask, and a result
/// of nothing means that every position is live.
class Masks {
 public:
  Masks(const SpanNotes& notes, std::vector<LiveCount> counts);

  std::optional<Mask> of_span(int span, int axis) const;
  Mask lost(const Mask& mask) const { return {&lost_[mask.span()], sorted(mask.axes)}; }

  static Mask permute(Mask mask, const std::vector<int>& order);
  Mask reshape(const Mask& mask, const ir::Shape& from, const ir::Shape& to);
  std::optional<Mask> slice(const Mask& mask, const ir::Shape& from, const std::vector<int>& offsets,
                            const ir::Shape& to);
  /// The mask of either operand, in the result.
  Mask insert(const Mask& mask, bool is_part, const ir::Shape& whole, const std::vector<int>& offsets,
              const ir::Shape& part);
  /// Live wherever some position along `axis` is. The other axes keep their numbers.
  std::optional<Mask> any_along(const Mask& mask, const ir::Shape& from, int axis);

  ir::Value emit(ir::Builder& builder, const Mask& mask, const ir::Shape& shape) const;

 private:
  static Axes sorted(Axes axes);
  /// `step` works on the axes `from_axes` of one tile, and gives the axes `to_axes` of another.
  Mask derive(const Mask& mask, const Axes& from_axes, Pattern::Step step, const Axes& to_axes);
  bool is_always_live(const Mask& mask, const std::vector<int>& offsets, const ir::Shape& window) const;
  ir::Value emit(ir::Builder& builder, const Pattern& pattern) const;

  const SpanNotes& notes_;
  std::vector<LiveCount> counts_;  // by span, as are the next two
  std::vector<Pattern> whole_;
  std::vector<Pattern> lost_;
  std::deque<Pattern> derived_;
};

}  // namespace kiln::check::padding
