#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/passes/strip_mine/op_axes.h"

namespace kiln {

/// Ops of one region, in order, that are to become a loop.
struct Strip {
  std::vector<const ir::Op*> ops;
  std::vector<OpAxis> axes;  ///< by op
  int extent = 0;
  int step = 1;                           ///< a power of two that divides the extent
  std::unordered_set<ir::Value> outputs;  ///< the results that something else uses
  /// For a sum along the axis, the op that only adds it to an earlier value. The loop starts from that value instead.
  std::unordered_map<ir::Value, const ir::Op*> additions;
};

/// Appends the loop to `region`. It defines the very values that were the outputs, or those of their additions.
void append_loop(ir::Kernel& kernel, ir::Region& region, const Strip& strip);

}  // namespace kiln
