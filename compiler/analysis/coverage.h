#pragma once

// Proves that one access reaches all of a tensor. It must be in no branch, and each of its subscripts must either hold
// a whole axis or sweep one with a loop of its own, in either direction:
//
//   parallel m in 0..M { for n in reverse(tiles(N, 64)) { y[m, n, :] = ... } }

#include <optional>
#include <vector>

#include "compiler/analysis/index_bounds.h"
#include "compiler/analysis/use_def.h"

namespace kiln {

class Coverage {
 public:
  struct Loop {
    ir::Value index;
    ir::Value count;
  };

  /// Both are of one kernel that has been through `simplify`, and outlive this.
  Coverage(const ir::UseDef& defs, IndexBounds& bounds);

  bool covers(const ir::Op& access) const;
  /// The same for one axis, as that loop alone runs, or as none does.
  bool covers_axis(const ir::Op& access, int axis, std::optional<Loop> loop) const;

 private:
  bool is_within(ir::Value extent, const Polynomial& end) const;

  const ir::UseDef& defs_;
  IndexBounds& bounds_;
  std::vector<const ir::Op*> required_bounds_;  // as in `require N <= 1024`
};

/// The parameters of which the kernel stores every element before it reads any, so that they may start as any memory.
/// It leaves out those for which that cannot be proved. `kernel` has been through `simplify`.
std::vector<int> filled_parameters(const ir::Kernel& kernel);

}  // namespace kiln
