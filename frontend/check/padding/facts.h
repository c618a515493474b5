#pragma once

// What is known of each value's padding, and how that passes through the ops which need no mask of their own.

#include <cstdint>
#include <vector>

#include "compiler/analysis/value_tracking.h"
#include "frontend/check/padding/contents.h"
#include "frontend/check/padding/masks.h"

namespace kiln::check::padding {

/// What the positions outside a mask are to one value. Where two meet, the later one here wins.
enum class Role : std::uint8_t {
  Data,     ///< They count like any other.
  Given,    ///< They count, with a value that the author gave them.
  Running,  ///< Padding that holds a scan's running value, which may be picked from it.
  Index,    ///< Padding that holds the span's own indices, from its limit on.
  Padding,
};

struct Fact {
  Mask mask;
  Role role = Role::Data;
  Content content;
  ir::Position cut_at;  ///< where the mask was last cut, or lost

  bool is_padding() const { return role >= Role::Running; }
};

/// No two have the same mask.
using Facts = std::vector<Fact>;

std::vector<Content> contents_of(const Facts& facts);

class FactTable {
 public:
  FactTable(const SpanNotes& notes, const ir::ValueTracking& tracking, Masks& masks);

  const Facts& operator[](ir::Value value) const { return facts_[ir::index_of(value)]; }
  /// What `value` has outside `mask`, though that be none of its own masks.
  Fact under(ir::Value value, const Mask& mask) const { return under((*this)[value], value, mask); }
  /// Joins facts that have the same mask, and drops those that say nothing.
  void set(ir::Value value, Facts facts);

  /// The facts of the result of a load, an atomic, an elementwise op or an op that only moves elements.
  Facts of_result(const ir::Op& op);
  /// Those of a value that is now `a` and now `b`.
  Facts join(ir::Value a, ir::Value b, ir::Position position) const;

  /// The span that a subscript was made from, if `tiles` gave it.
  std::optional<int> span_of(const ir::Op& op, const ir::Subscript& subscript) const;
  /// Whether `index`, as subscript `axis` of `op`, is outside the tensor wherever `mask` is not live.
  bool is_outside(const ir::Op& op, std::size_t axis, const Mask& mask) const;
  bool is_value_of(ir::Value value, const Tile& tile) const;

 private:
  Fact under(const Facts& facts, ir::Value value, const Mask& mask) const;
  const ir::Shape& shape_of(ir::Value value) const { return tracking_.kernel.type_of(value).shape; }

  Facts of_span(int span, int axis, Role role, Content content) const;
  Facts of_load(const ir::Op& op) const;
  Facts of_elementwise(const ir::Op& op) const;
  Fact combine(const ir::Op& op, const std::vector<Fact>& operands) const;
  std::optional<Fact> mix_parts(const ir::Op& op, std::vector<Facts>& operands, int span) const;
  Facts of_slice(const ir::Op& op);
  Facts of_insert(const ir::Op& op);
  Facts of_gather(const ir::Op& op) const;
  Facts of_old_elements(const ir::Op& atomic) const;

  const SpanNotes& notes_;
  const ir::ValueTracking& tracking_;
  Masks& masks_;
  std::vector<Facts> facts_;                        // by value
  std::unordered_map<ir::Value, int> span_starts_;  // to spans
};

}  // namespace kiln::check::padding
