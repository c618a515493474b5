#pragma once

// Loop fission for a `parallel`: it is cut in two at one op, so that all iterations have run the ops before the cut
// when any runs those after it. The second half computes again what is cheap, and loads the rest from scratch.

#include <map>
#include <optional>
#include <unordered_set>
#include <vector>

#include "compiler/ir/builder.h"
#include "compiler/passes/tile_table.h"

namespace kiln {

/// How many iterations `parallel` has, apart from the dimension `without`.
ir::Value count_iterations(ir::Builder& builder, const ir::Op& parallel, std::optional<int> without = std::nullopt);
/// The number of the running one among those.
ir::Value number_iteration(ir::Builder& builder, const ir::Op& parallel, std::optional<int> without = std::nullopt);
/// For an op with `across`: a `bool` tile, which broadcasts to its inputs, of the positions that are live.
ir::Value live_positions(ir::Builder& builder, const ir::Op& fold);

class Fission {
 public:
  /// `cut` is an op of the body. It goes in neither half, and the second must have the values `needed`.
  Fission(ir::Builder& host, const ir::Op& parallel, const ir::Op& cut, const std::vector<ir::Value>& needed);

  /// The ops before the cut. The caller adds to it, and then clones it, as it shares values with the second half.
  ir::Region first_half() const;
  /// What the second half starts with. The caller defines the cut's results, and then calls `finish`.
  ir::Region resume() const;
  void finish(ir::Region& second_half) const;

  /// Whether the second half may differ between iterations that differ only in that dimension, or has effects that add
  /// up.
  bool second_half_varies_along(int dimension) const;

 private:
  void note_uses(const ir::Op& op);

  ir::Kernel& kernel_;
  const ir::Op& parallel_;
  std::span<const ir::Op> before_;
  std::span<const ir::Op> after_;
  std::unordered_set<ir::Value> used_;  // by the second half
  std::vector<bool> is_repeated_;       // by op before the cut
  std::map<ir::Value, TileTable> saved_;
};

}  // namespace kiln
