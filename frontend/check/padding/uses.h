#pragma once

// The ops in which padding would count, and the masks that each needs.

#include "frontend/check/padding/facts.h"
#include "frontend/check/padding/rewrite.h"

namespace kiln::check::padding {

/// Padding that has no usable mask has counted. It is an error if the result has any effect.
struct Leak {
  int span = 0;
  ir::Position cut_at;
  ir::Position counts_at;
};

class Uses {
 public:
  Uses(const SpanNotes& notes, const ir::ValueTracking& tracking, Masks& masks, FactTable& facts)
      : notes_(notes), tracking_(tracking), kernel_(tracking.kernel), masks_(masks), facts_(facts) {}

  Edits edits;

  /// Sets the facts of the results of an op that is no loop or branch, and notes the edits that it needs.
  std::optional<Leak> visit(const ir::Op& op);

 private:
  void fold_axis(const ir::Op& op, int axis);
  Facts leave_out(const ir::Op& op, Facts items, bool both_sides);
  void add_folded(const ir::Op& op, int axis, const Facts& items, std::vector<Facts>& results);
  void dot(const ir::Op& op);
  void check_codes(const ir::Op& op);
  void leave_out_of_depth(const ir::Op& op, int side, const Fact& fact);
  bool ends_with_a_tensor(int span) const;
  void clear(const ir::Op& op, int operand, Mask mask);
  void mask_gathers(const ir::Op& load, int operand, const Mask& mask);
  void store(const ir::Op& op);
  bool goes_through_span(const ir::Op& store, const Mask& mask) const;
  void show_live(const ir::Op& op, int axis);
  void zero_padding(const ir::Op& op, int axis);
  void assign(const ir::Op& op, const SpanNotes::Assignment& assignment);
  bool mask_terms(ir::Value value, ir::Value old, const Mask& mask);
  bool is_summary(ir::Value value, const Mask& mask) const;

  /// Notes a leak in place of the edit, if the mask is not usable.
  void fill(const ir::Op& op, const Fill& fill, ir::Position cut_at = {});

  const SpanNotes& notes_;
  const ir::ValueTracking& tracking_;
  const ir::Kernel& kernel_;
  Masks& masks_;
  FactTable& facts_;
  std::vector<const ir::Op*> latest_gathers_;
  std::optional<Leak> leak_;  // of the op at hand
};

}  // namespace kiln::check::padding
