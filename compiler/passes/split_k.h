#pragma once

#include <vector>

#include "compiler/analysis/fn_reductions.h"
#include "compiler/passes/last_wave.h"
#include "runtime/abi/variant.h"

namespace kiln {

/// A loop that only accumulates.
struct ReductionLoop {
  const ir::Op* loop = nullptr;
  std::vector<std::optional<ScalarOp>> operations;  ///< by carried value; nothing for those of `by_fn`
  std::vector<FnReduction> by_fn;
};

/// Which of the loops that stand directly in a `parallel` can be shared out among several iterations.
struct SplitLoops {
  std::vector<ReductionLoop> reductions;  ///< in order, and before anything is written
  const ir::Op* stores = nullptr;         ///< the last loop, if its trips are independent and all others are reductions
  std::int64_t elements = 0;              ///< of the results of the reductions

  int count() const { return static_cast<int>(reductions.size()) + (stores != nullptr ? 1 : 0); }
};

/// Of a `parallel` with products, only a lone loop of products is split. Of any other, its first `count()` loops.
SplitLoops loops_to_split(const ir::Kernel& kernel, const Variant& variant, const ir::Op& parallel);

/// How one `parallel` is split.
struct Split {
  int parts = 1;
  Wave wave;  ///< With products: if it has blocks, only the last wave is split.
  /// With none: each new `parallel` has the parts as its last dimension, so that a cluster can run them all in turn.
  bool in_cluster = false;
};

/// Rewrites each `parallel` that has several parts as one for each of its `reductions`, and one for the rest. Gives,
/// for each `parallel` of the new kernel, the index of the one that it came from. The result is simplified.
std::vector<int> split_k(ir::Kernel& kernel, const Variant& variant, const std::vector<Split>& splits);

}  // namespace kiln
