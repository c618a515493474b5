#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/ir/ir.h"
#include "runtime/abi/image.h"
#include "runtime/abi/variant.h"

namespace kiln {

/// Where a parameter or a scratch tensor is, in terms of a launch plan's formula.
struct TensorPlace {
  Expr address = 0;
  std::vector<Expr> extents;
  std::vector<Expr> strides;  ///< in elements; a unit stride is a literal
  int unit_axis = -1;
  Alignment alignment = Alignment::Element;
  bool is_scratch = false;
  int alias_class = 0;  ///< Tensors of different classes share no memory that is written.
};

/// The part of a kernel that runs on the host. A back end adds the steps.
struct HostPlan {
  LaunchPlan launch_plan;
  std::unordered_map<ir::Value, Expr> values;  ///< every value of the kernel's own body
  std::vector<TensorPlace> tensors;            ///< by `Kernel::tensors`

  /// Adds `bytes` to the workspace and gives their address, a multiple of 256.
  Expr reserve_workspace(Expr bytes);
};

/// Turns the scalars, `require`s and scratch of the kernel's own body into a launch plan with no steps.
HostPlan plan_host(const ir::Kernel& kernel, const Variant& variant);

/// Drops the nodes that no guard or step needs, and puts last those that depend on an address: a repeated
/// launch works out only these.
void prune(LaunchPlan& launch_plan);

/// The product of `factors`, none of them negative, with a guard that refuses the call if it would pass `limit`.
Expr guarded_product(LaunchPlan& launch_plan, const std::vector<Expr>& factors, std::int64_t limit,
                     const std::string& refusal);

}  // namespace kiln
