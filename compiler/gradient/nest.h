#pragma once

// One new `parallel` of `interchange_loops`.

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "compiler/gradient/places.h"

namespace kiln::gradient {

/// Of a tile: for some axes, the index along whose range that axis runs.
using Labels = std::map<int, Value>;

struct Nest {
  /// Two indices of a product that swap the extents of their tiles.
  struct Retiling {
    Index owner;   ///< the depth of the forward product, which is now an axis of the result
    Index summed;  ///< the new depth
    std::map<Value, Labels> saved;
  };

  std::vector<const Op*> updates;  ///< They stand in one region, and have the same owners.
  std::vector<Owner> owners;       ///< the indices of the new `parallel`
  std::vector<Index> summed;       ///< the loops inside it
  std::set<Value> saved;           ///< what it loads from tables, which the old `parallel` fills
  std::vector<const Op*> slice;    ///< what it works out again
  std::optional<Retiling> retiling;
};

/// Nothing if the updates are better left to partial sums, or their values depend on what a loop carries.
std::optional<Nest> plan_nest(const Places& places, const std::vector<const Op*>& updates);

/// The extents of the tiles of the indices that are retiled.
using Widths = std::map<Value, int>;
using LoadSaved = std::function<Value(Value saved, const Widths&)>;

/// Adds the new `parallel`.
void build_nest(Copier& copier, const Places& places, const Nest& nest, const LoadSaved& load_saved);

/// The conditions of the branches around an op, each with the side that it stands in.
std::vector<std::pair<Value, bool>> guards_of(const Places& places, const Op& op);

/// Of an index that runs over `tiles(length, extent)`: the op that counts them.
const Op* tile_count(const Places& places, const Index& index);

}  // namespace kiln::gradient
