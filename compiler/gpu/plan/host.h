#pragma once

#include "compiler/analysis/range.h"
#include "compiler/passes/host_plan.h"

namespace kiln::gpu {

/// The host's part of a kernel, with the range that the variant promises for each value that it works out.
class Host : public HostPlan {
 public:
  Host(const ir::Kernel& kernel, const Variant& variant);

  Formula& formula() { return launch_plan.formula; }
  Range range(Expr expr) const;

 private:
  Range range_of_input(const Formula::Node& node) const;

  void learn_from(Expr condition);

  bool is_compact_;
  std::unordered_map<Expr, std::int64_t> highest_;  // as a `require` says
  std::unordered_map<Expr, int> trailing_zeros_;
  mutable std::vector<Range> ranges_;  // by node, as far as they have been asked for
};

}  // namespace kiln::gpu
