#pragma once

// Questions about tile IR. They can be asked before `simplify` has made equal ops one and folded constants.

#include <functional>
#include <optional>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::ir {

/// Finds the op that made a value. The kernel must not change meanwhile.
class Makers {
 public:
  explicit Makers(const Kernel& kernel);

  const Kernel& kernel;

  /// Null for the parameter of a region.
  const Op* operator[](Value value) const { return makers_[index_of(value)]; }
  /// Null unless an elementwise op of this kind made it.
  const Op* find(Value value, ScalarOp op) const;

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

  std::vector<const Op*> makers_;
};

}  // namespace kiln::ir
