#pragma once

// What the planners and the passes of block IR ask about a kernel.

#include <optional>
#include <vector>

#include "compiler/analysis/range.h"
#include "compiler/analysis/use_def.h"
#include "compiler/gpu/plan/host.h"
#include "compiler/ir/operands.h"
#include "compiler/layout/layout.h"

namespace kiln::gpu {

std::vector<const ir::Op*> across_scans(const ir::Op& parallel);
/// Whether the `parallel` has `across` scans, and all run the same way along one dimension.
bool has_one_chain(const ir::Op& parallel);

/// Set for a slice or an insert that moves with a strip-mined loop.
std::optional<int> moving_axis(const ir::Op& op);
/// Whether `strip_mine` made it.
bool is_strip_mined(const ir::Op& op);

/// A value, seen as a rearrangement of the nearest one that is not a view itself.
struct ViewChain {
  ir::Value root{};
  layout::View view;
};

class Analysis : public ir::UseDef {
 public:
  Analysis(const ir::Kernel& kernel, const Variant& variant);

  const Variant& variant;
  Host host;

  const Range& range(ir::Value value) const { return values_[index_of(value)].range; }

  /// Set if the value is a tile that only rearranges the bits of its operand's element numbers.
  const std::optional<layout::View>& view(ir::Value value) const { return values_[index_of(value)].view; }
  ViewChain view_chain(ir::Value value) const;

  /// The type of the tile that a load, store or atomic moves.
  const ir::Type& access_type(const ir::Op& op) const { return type_of(ir::AccessOp(op).tile()); }
  /// The axis of that tile along which memory is contiguous, or is most likely to be.
  std::optional<int> contiguous_axis(const ir::Op& op) const;
  /// Whether anything in the `parallel` that holds `op` may write the tensor that it accesses.
  bool may_be_written(const ir::Op& op) const;
  /// Whether no other op may touch the tensor that `op` accesses in an iteration that runs `op`.
  bool is_only_access(const ir::Op& op) const;
  /// Whether the trips of the loops around a store all write different places.
  bool never_overlaps_itself(const ir::Op& store) const;
  /// The counts of the loops and `parallel` dimensions around an access along which it may stay in place.
  std::vector<ir::Value> repeat_counts(const ir::Op& op) const;

  /// Whether the results of an `across` scan only ever reach stores and choices that leave out the positions that are
  /// not live.
  bool only_live_results_matter(const ir::Op& scan) const;

 private:
  struct ValueFacts {
    Range range;
    std::optional<layout::View> view;
  };
  struct Traffic {
    std::vector<const ir::Op*> accesses;
    bool written = false;
  };

  void visit(const ir::Region& region, const ir::Op* owner, const ir::Op* parallel);
  Range range_of_result(const ir::Op& op, const ir::Op* owner) const;
  const ir::Op* parallel_of(const ir::Op& op) const;
  const Traffic& traffic(const ir::Op& op) const;
  bool moves_with(ir::Value value, ir::Value index) const;
  std::optional<std::int64_t> step_in(ir::Value value, ir::Value index, const ir::Op& outermost_loop) const;

  std::vector<ValueFacts> values_;
  std::unordered_map<const ir::Op*, std::unordered_map<int, Traffic>> traffic_;  // by `parallel` and alias class
};

}  // namespace kiln::gpu
