#pragma once

// Value tracking: what the ops that define a value show of it. It works before `simplify` has made equal ops one and
// folded constants.

#include <functional>
#include <optional>

#include "compiler/analysis/use_def.h"

namespace kiln::ir {

class ValueTracking : public UseDef {
 public:
  using UseDef::UseDef;

  /// The literal that `value` is, or repeats.
  std::optional<Bits> constant(Value value) const;
  /// Whether its form shows that no element is below 0.
  bool is_never_negative(Value value, int depth = kDeepest) const;
  /// Whether its form shows that no element is infinite or NaN.
  bool is_finite(Value value, int depth = kDeepest) const;
  /// Whether they are one value, or are worked out alike from the same values.
  bool are_same(Value a, Value b, int depth = kDeepest) const;
  /// Whether `value`, or one of those close by from which it is worked out element by element, passes `test`.
  bool draws_on(Value value, const std::function<bool(Value)>& test) const;
  /// The load of its own tensor from which a store's value is worked out, as under `+=`. Null if there is none.
  const Op* updated_by(const Op& store) const;

 private:
  // These keep the cost of a question from growing with the kernel.
  static constexpr int kDeepest = 6;
  static constexpr std::size_t kMostSearched = 128;
};

}  // namespace kiln::ir
