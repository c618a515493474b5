#pragma once

// Names for the operands and regions of each kind of op: `DotOp(op).accumulator()`, `LoopOp(op).carried(i)`. Each class
// is a thin view that gives references into the op, so a pass may assign through it. Block IR uses them too.

#include <algorithm>
#include <span>

#include "compiler/ir/ir.h"

namespace kiln::ir {

template <typename SomeOp>
struct DotOp {
  explicit DotOp(SomeOp& op) : op(op) {}
  SomeOp& op;

  auto& a() const { return op.operands[0]; }
  auto& b() const { return op.operands[1]; }
  auto& accumulator() const { return op.operands[2]; }
  auto& a_scales() const { return op.operands[3]; }
  auto& b_scales() const { return op.operands[4]; }
  auto& a_codes() const { return op.operands[5]; }
  auto& b_codes() const { return op.operands[6]; }
};

template <typename SomeOp>
struct SelectOp {
  explicit SelectOp(SomeOp& op) : op(op) {}
  SomeOp& op;

  auto& condition() const { return op.operands[0]; }
  auto& if_true() const { return op.operands[1]; }
  auto& if_false() const { return op.operands[2]; }
};

template <typename SomeOp>
struct InsertOp {
  explicit InsertOp(SomeOp& op) : op(op) {}
  SomeOp& op;

  auto& whole() const { return op.operands[0]; }
  auto& part() const { return op.operands[1]; }
};

template <typename SomeOp>
struct GatherOp {
  explicit GatherOp(SomeOp& op) : op(op) {}
  SomeOp& op;

  auto& table() const { return op.operands[0]; }
  auto& positions() const { return op.operands[1]; }
};

/// A `Reduce` or a `Scan`.
template <typename SomeOp>
struct FoldOp {
  explicit FoldOp(SomeOp& op) : op(op) {}
  SomeOp& op;

  int axis() const { return scan() != nullptr ? scan()->axis : op.template as<Reduce>()->axis; }
  auto inputs() const { return std::span(op.operands).first(op.results.size()); }
  /// Empty unless it is a scan that has them.
  auto inits() const {
    return std::span(op.operands)
        .subspan(op.results.size(), scan() != nullptr && scan()->has_init ? op.results.size() : 0);
  }
  /// Of an `across` scan: the count of live positions.
  auto& live() const { return op.operands.back(); }
  auto& combiner() const { return op.regions[0]; }

 private:
  const Scan* scan() const { return op.template as<Scan>(); }
};

/// A `Load`, a `Store` or an `Atomic`.
template <typename SomeOp>
struct AccessOp {
  explicit AccessOp(SomeOp& op) : op(op) {}
  SomeOp& op;

  auto& fill() const { return op.operands[0]; }          ///< of a load
  auto& value() const { return op.operands[0]; }         ///< of a store or an atomic
  auto& expected() const { return op.operands.back(); }  ///< of a `Cas`
  /// What is loaded or stored.
  Value tile() const { return op.results.empty() ? value() : op.results[0]; }
  /// The operands of all the subscripts.
  auto place() const { return std::span(op.operands).subspan(1); }
  /// A point's index, a span's start or a gather's indices.
  auto& index(const Subscript& subscript) const { return op.operands[subscript.operand]; }
  auto& limit(const Subscript& span) const { return op.operands[span.operand + 1]; }
};

/// Whether two loads or stores have the same subscripts, though perhaps of different tensors.
inline bool have_same_place(const Op& a, const Op& b) {
  return a.access()->subscripts == b.access()->subscripts &&
         std::ranges::equal(AccessOp(a).place(), AccessOp(b).place());
}

/// A `For`. Carried value `i` starts as `init(i)`, is `carried(i)` within a trip, and is `next(i)` after it.
template <typename SomeOp>
struct LoopOp {
  explicit LoopOp(SomeOp& op) : op(op) {}
  SomeOp& op;

  auto& count() const { return op.operands[0]; }
  auto& index() const { return op.regions[0].parameters[0]; }
  auto inits() const { return std::span(op.operands).subspan(1); }
  auto& init(std::size_t i) const { return op.operands[i + 1]; }
  auto& carried(std::size_t i) const { return op.regions[0].parameters[i + 1]; }
  auto& next(std::size_t i) const { return op.regions[0].yields[i]; }
  /// Of a loop that leaves early: whether there may be another trip after this one.
  auto& goes_on() const { return op.regions[0].yields.back(); }
};

template <typename SomeOp>
struct IfOp {
  explicit IfOp(SomeOp& op) : op(op) {}
  SomeOp& op;

  auto& condition() const { return op.operands[0]; }
  auto& then() const { return op.regions[0]; }
  auto& otherwise() const { return op.regions[1]; }
};

template <typename SomeOp>
struct ParallelOp {
  explicit ParallelOp(SomeOp& op) : op(op) {}
  SomeOp& op;

  int rank() const { return static_cast<int>(op.operands.size()); }
  auto& count(std::size_t dimension) const { return op.operands[dimension]; }
  auto& index(std::size_t dimension) const { return op.regions[0].parameters[dimension]; }
};

}  // namespace kiln::ir
