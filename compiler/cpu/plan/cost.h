#pragma once

#include <vector>

#include "compiler/cpu/plan/plan.h"

namespace kiln::cpu {

struct BlockCost {
  double iterations = 0;
  double cycles = 0;  ///< of one iteration
};

/// A rough cost for each `parallel`. Sizes that `sizes` lacks are taken to be large.
std::vector<BlockCost> estimate_costs(const Plan& plan, const SizeClass& sizes);

}  // namespace kiln::cpu
