#pragma once

// The steps of `derive`. Each one's file opens with what it does.

#include <set>
#include <vector>

#include "compiler/analysis/value_tracking.h"
#include "compiler/gradient/emitter.h"
#include "compiler/gradient/gradient.h"

namespace kiln::gradient {

/// Scratch that starts as zeros and gathers a gradient. An atomic add to it is called an update.
struct Sums {
  int tensor = 0;
  std::optional<int> result;  ///< the parameter's tensor that gets them in the end
  bool is_partial = false;    ///< No two iterations update one element, whatever can be proved.
};

/// A backward kernel in the making.
struct Derivation {
  ir::Kernel kernel;
  std::vector<Sums> sums;
  std::set<int> private_tensors;  ///< Their first subscript is the number of the iteration that uses them.

  /// Null unless `op` is an update.
  const Sums* updated_by(const Op& op) const;
  /// Those inside `op`, in order.
  std::vector<const Op*> updates_in(const Op& op) const;
  /// Takes a rewritten kernel, less whatever no gradient needs.
  void replace(ir::Kernel rewritten);
};

/// Of `where(top == -inf, 0, top)`, which guards a row that has no finite element and so no gradient: `top`.
std::optional<Value> guarded_maximum(const ir::ValueTracking& defs, const Op& op);

/// `value`, whose gradient goes to `same`: the same value, worked out another way.
Value with_gradient_of(Emitter& e, Value value, Value same);

// On the forward kernel, which they leave simplified.
void loosen_limits(ir::Kernel& kernel);
void expose_padding(ir::Kernel& kernel);
void flatten_online_softmaxes(ir::Kernel& kernel, const Request& request);
void stop_shifts(ir::Kernel& kernel, const Request& request);
void give_folds_identities(ir::Kernel& kernel, const Request& request);

Derivation differentiate(const ir::Kernel& forward, const Request& request);

void unflatten_loops(Derivation& derivation);
void gather_stencils(Derivation& derivation);
void merge_updates(Derivation& derivation);
void promote_updates(Derivation& derivation);
void interchange_loops(Derivation& derivation);
void transpose_products(Derivation& derivation);
void order_parallels(Derivation& derivation);
void lower_updates(Derivation& derivation);
void unswitch_masks(Derivation& derivation);
void halve_trips(Derivation& derivation);
void sink_broadcasts(Derivation& derivation);

}  // namespace kiln::gradient
