#pragma once

#include <map>
#include <set>

#include "compiler/analysis/use_def.h"
#include "compiler/passes/host_plan.h"

namespace kiln {

/// Which accesses of a `parallel` may change places with any other.
class Independence {
 public:
  /// `excluded` is a branch that an iteration takes in place of the ops that will be asked about.
  Independence(const ir::Op& parallel, const HostPlan& host, const ir::Region* excluded = nullptr);

  bool can_move(const ir::Op& op) const;
  /// Whether the trips of `loop` may run in any order, as far as memory goes: each stores to a place of its own, and
  /// its atomics commute.
  bool has_independent_trips(const ir::UseDef& defs, const ir::Op& loop) const;

 private:
  int class_of(const ir::Op& op) const { return host_.tensors[op.access()->tensor].alias_class; }

  const HostPlan& host_;
  std::map<int, int> accesses_;  // by alias class
  std::set<int> written_;
};

}  // namespace kiln
