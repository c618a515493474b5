#pragma once

// Which stores of the forward kernel hide what was written before. A hidden value has no cotangent.

#include <set>
#include <vector>

#include "compiler/gradient/analysis/activity.h"
#include "compiler/gradient/analysis/places.h"

namespace kiln::gradient {

class Overwrites {
 public:
  Overwrites(const Places& places, const Activity& activity);

  /// The stores and atomics of one tensor, in order.
  std::vector<const Op*> writes_of(int tensor) const;
  /// Whether it is the load or the store of `t[p] += v`. Together they leave the gradient of `t` as it is.
  bool accumulates(const Op& access) const { return accumulations_.contains(&access); }
  /// Whether it is any other store.
  bool replaces(const Op& access) const { return access.is<ir::Store>() && !accumulates(access); }
  /// Only a write whose value is active counts.
  bool may_hide(const Op& store) const;
  /// Whether a byte for each element can say which write it has in the end.
  bool has_one_last_writer(int tensor) const;

 private:
  bool may_hide(const Op& store, const Op& write) const;
  const Op* store_that_adds_to(const Op& load) const;

  const Places& places_;
  const Activity& activity_;
  std::set<const Op*> accumulations_;
};

}  // namespace kiln::gradient
