#pragma once

// How far apart the results of two right implementations of one kernel may be. docs/command.md states the rule.

#include "compiler/ir/ir.h"
#include "runtime/launch/binding.h"

namespace kiln {

/// The error, relative to the scale of an output, that may build up before its last rounding.
double working_error(const ir::Kernel& kernel, const Binding& binding);

/// Fewer sums may all be near 0 by chance, so then the inputs too count towards an output's scale.
inline constexpr int kEnoughToShowScale = 16;

struct Tolerance {
  /// For an output whose values are of the order of `scale`. Integers get none.
  Tolerance(DType element, double scale, double error);

  /// Infinite if only one is NaN.
  double difference(Bits expected, Bits actual) const;
  /// The difference as a share of what is allowed, so that above 1 is wrong.
  double share(Bits expected, Bits actual) const;

  DType type;
  double absolute = 0;
  double relative = 0;
};

}  // namespace kiln
