#pragma once

// Dependence analysis: which iterations and trips can reach one element through an access. Answers are proofs, so a
// `false` may only mean that none was found.

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "compiler/analysis/coverage.h"
#include "compiler/gradient/copier.h"

namespace kiln::gradient {

/// A bit for each index around a value: those of its `parallel`, and then those of its loops from the outermost.
using IndexSet = std::uint64_t;

struct Index {
  Value value{};
  Value count{};
  IndexSet bit = 0;
  const Op* op = nullptr;  ///< a `Parallel` or a `For`
};

/// An index that an element's place determines: along `axis` it has a stretch of `stride` elements to itself.
struct Owner {
  Index index;
  const Op* division = nullptr;  ///< If set, the place determines only this quotient or remainder of the index.
  int axis = 0;
  Polynomial stride;
  Polynomial base;  ///< where the stretch starts when the index is 0
};

class Places {
 public:
  /// `kernel` has been through `simplify`, and outlives this.
  explicit Places(const ir::Kernel& kernel);

  const ir::UseDef defs;
  mutable IndexBounds bounds;

  /// Each proof has steps of its own, so that a question always gets the same answer.
  bool is_at_most(const Polynomial& a, const Polynomial& b) const;
  IndexSet indices_in(Value value) const { return facts_[ir::index_of(value)].indices; }
  /// Whether it depends on what is loaded or carried.
  bool is_data(Value value) const { return facts_[ir::index_of(value)].is_data; }
  bool is_on_host(Value value) const { return defs.owner(value) == nullptr; }
  std::vector<Index> indices_around(const Op& op) const;
  /// Those, and its own.
  std::vector<Index> indices_inside(const Op& op) const;
  const Op& parallel_around(const Op& op) const;
  /// In the text.
  bool comes_before(const Op& a, const Op& b) const { return order_.at(&a) < order_.at(&b); }
  /// Whether some run of `a` may come before some run of `b`, within an iteration or in an earlier `parallel`.
  bool may_precede(const Op& a, const Op& b) const;
  /// The loads, stores and atomics of one tensor, in order.
  const std::vector<const Op*>& accesses_of(int tensor) const { return accesses_[tensor]; }

  /// By axis.
  const std::vector<Owner>& owners(const Op& access) const { return ownership(access).owners; }
  /// The indices that the place determines in full.
  IndexSet determined(const Op& access) const { return ownership(access).determined; }
  /// Those of its `parallel` along which iterations may reach one element.
  IndexSet shared_dimensions(const Op& access) const;
  bool is_owned(const Op& access) const { return shared_dimensions(access) == 0; }
  /// Whether no element is reached twice.
  bool is_injective(const Op& access) const;
  const Coverage& coverage() const;

  /// Whether a table can have a row for each run of the op's region, since their count is known before the launch.
  bool has_fixed_trips(const Op& op) const;
  /// The elements that such a row may have, if the table is to stay in proportion to the parameters.
  std::int64_t room_in(const Op& op) const;

  bool are_disjoint(const Op& a, const Op& b) const;
  /// Of two accesses in one `parallel` that are owned: whether only one iteration reaches an element through either.
  bool have_same_owners(const Op& a, const Op& b) const;

 private:
  struct Facts {
    IndexSet indices = 0;
    bool is_data = false;
  };

  struct Ownership {
    std::vector<Owner> owners;
    IndexSet determined = 0;
    /// By axis: the indices that it reaches, or all of them unless those are constants.
    std::vector<std::pair<std::int64_t, std::int64_t>> intervals;
  };

  const Ownership& ownership(const Op& access) const;
  void note(const Region& region, int depth, const std::vector<int>& written);
  std::optional<Owner> owner_along(const Op& access, int axis, Value atom, IndexSet open) const;
  IndexSet find_owners(const Op& access, std::vector<Owner>& found) const;
  IndexSet indices_in(const Polynomial& sum) const;

  Coverage coverage_;
  std::vector<Facts> facts_;  // by value
  std::unordered_map<const Op*, int> order_;
  std::vector<std::vector<const Op*>> accesses_;
  mutable std::unordered_map<const Op*, Ownership> ownerships_;
};

bool has_gather(const Op& access);
/// Whether it has a scan or a reduction with `across`.
bool has_chain(const Op& parallel);
IndexSet set_of(const std::vector<Index>& indices);
inline bool are_equal(const Polynomial& a, const Polynomial& b) { return (a - b).constant() == 0; }

}  // namespace kiln::gradient
