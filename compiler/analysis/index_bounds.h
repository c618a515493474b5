#pragma once

// Symbolic bounds on the indices that a kernel's loads and stores reach. An index is a polynomial in the kernel's
// sizes and loop indices. To prove that one is not negative, its atoms are replaced by their bounds, from the last to
// be defined back to the first. With `k` in `0..n`:
//
//   64 n - 64 k - 64   >=   64 n - 64 (n - 1) - 64   =   0
//
// Index arithmetic is taken not to overflow 64 bits.

#include <optional>
#include <unordered_map>
#include <vector>

#include "compiler/analysis/polynomial.h"
#include "compiler/analysis/value_tracking.h"

namespace kiln {

/// Every index that an access reaches along one axis is at least `first`, and below each of `ends`.
struct IndexRange {
  Polynomial first;
  std::vector<Polynomial> ends;
};

class IndexBounds {
 public:
  /// `kernel` has been through `simplify`, and outlives this.
  explicit IndexBounds(const ir::Kernel& kernel);

  Polynomial polynomial(ir::Value value) const;
  /// Nothing for a gather whose indices could be any.
  std::optional<IndexRange> range(const ir::Op& access, int axis) const;
  /// The count of the `for` or `parallel` whose index `value` is, if it is one.
  std::optional<Polynomial> count_of(ir::Value value) const;

  // These answer only what they can prove.

  bool is_at_most(const Polynomial& a, const Polynomial& b) { return is_nonnegative(b - a, 0); }
  /// What `condition` is wherever `index` runs over two values or more.
  std::optional<bool> truth_if_repeated(ir::Value condition, ir::Value index);

  /// Proofs share a fixed number of steps, so that a huge kernel costs little. After that none succeeds.
  bool has_steps_left() { return --steps_left_ > 0; }
  void allow_steps(int count) { steps_left_ = count; }

 private:
  std::optional<Polynomial> arithmetic(const ir::Op& op) const;
  std::optional<IndexRange> range_of_tile(ir::Value tile, int depth) const;
  Polynomial positive_count(ir::Value index) const;

  bool is_nonnegative(const Polynomial& sum, int depth);
  bool holds_at_bound(ir::Value atom, bool is_lower, const Polynomial& factor, const Polynomial& rest, int depth);
  std::optional<bool> truth(ir::Value condition, int depth);

  ir::ValueTracking tracking_;
  std::unordered_map<ir::Value, ir::Value> counts_;        // by loop index
  std::unordered_map<ir::Value, Polynomial> polynomials_;  // of the `i64` scalars that are not atoms
  std::optional<Polynomial> assumption_;                   // It is not negative.
  int steps_left_ = 200'000;
};

}  // namespace kiln
