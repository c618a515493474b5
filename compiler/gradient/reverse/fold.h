#pragma once

#include "compiler/gradient/reverse/adjoint.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {

/// A reduction or a scan of the forward kernel, with its operands as they were last copied.
struct Fold {
  using Cotangents = std::vector<std::optional<Cotangent>>;

  Fold(Adjoint& a, const Op& op);

  /// Of a tile with one element for each line along the axis, and of the same with that axis kept.
  Shape lines() const;
  Shape lines_with_axis() const;
  Value first_position_of(Value tile) const;
  /// Repeats each line's element along it.
  Value spread(Value of_lines) const;
  Value chain_index() const { return a[parallel().index(*kind.across)]; }
  ir::ParallelOp<const Op> parallel() const { return ir::ParallelOp(a.places.parallel_around(op)); }
  /// Whether a mask may differ between two positions of one line.
  bool varies_along_line(Value holds) const;
  Cotangent where_live(const Cotangent& g) const { return live ? only_where(e, g, *live) : g; }

  Adjoint& a;
  Emitter& e;
  const Op& op;
  ir::FoldOp<const Op> operands;
  std::size_t items;  ///< of an element
  int axis;
  Shape shape;
  ir::Scan kind;
  std::optional<Value> live;  ///< With `across`, the positions that count.
};

/// What comes before each position.
Values prefixes_of(const Fold& fold);
/// The combiner, on whole tiles.
Values step_from(const Fold& fold, Values before);

/// The rule for any combiner. The cotangents of a reduction keep its axis.
void reverse_as_scan(const Fold& fold, Fold::Cotangents given);

}  // namespace kiln::gradient
