#pragma once

#include <vector>

#include "compiler/analysis/fn_reductions.h"
#include "compiler/analysis/online_softmax.h"
#include "compiler/analysis/recurrences.h"
#include "compiler/passes/last_wave.h"
#include "runtime/abi/variant.h"

namespace kiln {

/// A carried value that only accumulates, by one operation.
struct OpReduction {
  std::size_t carried = 0;
  ScalarOp operation = ScalarOp::Add;
  const ir::Op* fold = nullptr;  ///< a `Reduce` by that operation which is the result's only use, and so shrinks it
};

/// A loop whose trips can be shared out, although it carries values. Each of them is in one of these.
struct CarryingLoop {
  const ir::Op* loop = nullptr;
  std::vector<OpReduction> by_op;
  std::vector<FnReduction> by_fn;
  std::vector<Recurrence> recurrences;
  std::optional<OnlineSoftmax> softmax;
  /// A loop in it does all of its work, and is shared out too where there are more parts than outer trips.
  bool is_nest = false;
};

/// A branch of the `if` with which a `parallel` ends, as it does after an early `return`.
struct MainBranch {
  const ir::Op* choice = nullptr;
  const ir::Region* taken = nullptr;
  const ir::Region* other = nullptr;
};

/// The likely branch, or else the only one that has a loop. There is none in a `parallel` with products.
MainBranch main_branch_of(const ir::UseDef& defs, const ir::Op& parallel);

/// Which of the loops that stand directly in a `parallel`, or in its main branch, can be shared out among several
/// iterations.
struct SplitLoops {
  MainBranch branch;                   ///< if some of them stand in it
  std::vector<CarryingLoop> carrying;  ///< in order, and before any other op writes
  const ir::Op* stores = nullptr;      ///< the last loop, if its trips are independent and all others are `carrying`
  std::int64_t elements = 0;           ///< of the results of those
  std::int64_t bytes = 0;
  double seeding_share = 1;  ///< of the work of the last loop with a recurrence, that its states depend on

  int count() const { return static_cast<int>(carrying.size()) + (stores != nullptr ? 1 : 0); }
  /// Whether a launch must first find the state from which each part starts.
  bool has_recurrence() const;
  /// Whether it has an online softmax of so few rows that it waits for memory and for itself, as in decoding.
  bool has_skinny_softmax = false;
  bool has_softmax() const;
  /// Whether a loop that stands directly in the `parallel` both carries values and stores.
  bool has_scan_like_loop() const;
};

/// Of a `parallel` with products, only a lone loop of products is split. Of any other, its first `count()` loops.
SplitLoops loops_to_split(const ir::Kernel& kernel, const Variant& variant, const ir::Op& parallel);

/// Whether it is a loop with a product in it.
bool is_product_loop(const ir::Op& op);

/// How one `parallel` is split.
struct Split {
  int parts = 1;
  Wave wave;  ///< If it has blocks, only the last wave is split.
  /// With no products: each new `parallel` has the parts as its last dimension, so that a cluster can run them all in
  /// turn.
  bool in_cluster = false;
};

/// Rewrites each `parallel` that has several parts as one or two for each `carrying` loop, and one for the rest. Gives,
/// for each `parallel` of the new kernel, the index of the one that it came from. The result is simplified.
std::vector<int> split_k(ir::Kernel& kernel, const Variant& variant, const std::vector<Split>& splits);

}  // namespace kiln
