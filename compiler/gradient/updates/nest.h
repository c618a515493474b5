#pragma once

// One new `parallel` of `interchange_loops`.

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "compiler/gradient/analysis/places.h"

namespace kiln::gradient {

/// Of a tile: for some axes, the index along whose range that axis runs.
using Labels = std::map<int, Value>;

struct Nest {
  /// Two indices of a product that swap the extents of their tiles.
  struct Retiling {
    Index owner;   ///< the depth of the forward product, which is now an axis of the result
    Index summed;  ///< the new depth
    std::map<Value, Labels> saved;
    std::set<Value> cotangents;  ///< the operands that stand for the forward loop's accumulators
    bool is_doubled = false;     ///< The result has the room that two of those had.
  };

  std::vector<const Op*> updates;  ///< They stand in one region, and have the same owners.
  std::vector<Owner> owners;       ///< the indices of the new `parallel`
  std::vector<Index> summed;       ///< the loops inside it
  IndexSet kept_inside = 0;        ///< of those, the ones that could be owners, but for work that their trips share
  std::set<Value> saved;           ///< what it loads from tables, which the old `parallel` fills
  std::vector<const Op*> slice;    ///< what it works out again
  std::optional<Retiling> retiling;
};

/// Nothing if the updates are better left to partial sums, or their values depend on what a loop carries.
std::optional<Nest> plan_nest(const Places& places, const std::vector<const Op*>& updates);

/// For a product that its iteration owns, but whose sums a loop would have to load and store in each of its trips.
std::optional<Nest> plan_owned_product(const Places& places, const Op& update);

/// For an update that its iteration owns, and that a loop of products works out from values which the `others` save.
/// Nothing unless another such loop makes those, so that apart each has all the registers and shared memory.
std::optional<Nest> plan_second_half(const Places& places, const Op& update, const std::vector<Nest>& others);

/// The extents of the tiles of the indices that are retiled.
using Widths = std::map<Value, int>;
using LoadSaved = std::function<Value(Value saved, const Widths&)>;

/// Adds the new `parallel`.
void build_nest(Copier& copier, const Places& places, const Nest& nest, const LoadSaved& load_saved);

/// If so, a tensor's extent says how many of the owner's stretches it has.
inline bool has_fixed_stretches(const Owner& owner) {
  return owner.stride.constant().value_or(0) > 0 && owner.base.constant().has_value();
}

/// The conditions of the branches around an op, each with the side that it stands in.
std::vector<std::pair<Value, bool>> guards_of(const Places& places, const Op& op);

/// Of an index that runs over `tiles(length, extent)`: the op that counts them.
const Op* tile_count(const Places& places, const Index& index);

}  // namespace kiln::gradient
