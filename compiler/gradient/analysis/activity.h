#pragma once

// Activity analysis. A value is *varied* if it changes with an input whose gradient is wanted, and *useful* if an
// output whose gradient is given changes with it. Only one that is both, and so *active*, gets a gradient.

#include <vector>

#include "compiler/gradient/gradient.h"

namespace kiln::gradient {

class Activity {
 public:
  Activity(const ir::Kernel& kernel, const Request& request);

  /// An integer is active if it holds the bits of a float that is.
  bool is_active(ir::Value value) const { return is_active_[ir::index_of(value)]; }
  /// Its views share the answer.
  bool is_active_tensor(int tensor) const { return is_active_[first_tensor_ + tensor]; }
  bool has_active_result(const ir::Op& op) const {
    return std::ranges::any_of(op.results, [&](ir::Value result) { return is_active(result); });
  }

 private:
  std::size_t first_tensor_;
  std::vector<bool> is_active_;  // by value, and then by tensor
};

}  // namespace kiln::gradient
