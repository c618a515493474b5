#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/cpu/plan/plan.h"

namespace kiln::cpu {

struct ParallelCost {
  double iterations = 0;
  double cycles = 0;                ///< of one iteration
  std::vector<double> loop_cycles;  ///< the part of those in each loop that stands directly in the `parallel`
};

/// Of each region's own ops, which no size changes. An estimate keeps them for the next one of the same plan.
using FixedCycles = std::unordered_map<const ir::Region*, double>;

/// A rough cost for each `parallel`. Sizes that `sizes` lacks are taken to be large.
std::vector<ParallelCost> estimate_costs(const Plan& plan, const SizeClass& sizes, FixedCycles& fixed);

}  // namespace kiln::cpu
