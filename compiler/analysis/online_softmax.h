#pragma once

// Recognises an online softmax: a loop that carries each row's running maximum, and sums that are relative to it.
//
//     higher = max(top, max(s))
//     sum = sum * exp((top - higher) * c) + (anything linear in exp((s - higher) * c))
//     top = higher
//
// Any run of its trips then gives a maximum and sums of its own, which the same factor brings to a common maximum.

#include <optional>
#include <vector>

#include "compiler/analysis/use_def.h"

namespace kiln {

struct OnlineSoftmax {
  /// Of a tile: the axis that runs over the rows, or nothing if there is just one row.
  using RowAxis = std::optional<int>;

  struct Sum {
    std::size_t carried = 0;
    RowAxis axis;
  };

  std::size_t maximum = 0;          ///< a carried value: a scalar, or a tile of rank 1
  std::vector<Sum> sums;            ///< all that depend on it
  std::vector<std::size_t> others;  ///< carried values that have nothing to do with those
  ScalarOp exponential = ScalarOp::Exp;
  std::vector<ir::Value> factors;  ///< whose product is c. Each comes from before the loop, and has at most one axis.
};

std::optional<OnlineSoftmax> online_softmax_of(const ir::UseDef& defs, const ir::Op& loop);

}  // namespace kiln
