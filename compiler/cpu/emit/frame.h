#pragma once

// The state of one `parallel` while its code is emitted.

#include <span>
#include <unordered_map>

#include "compiler/cpu/emit/tiles.h"
#include "compiler/cpu/emit/working_memory.h"
#include "compiler/passes/host_plan.h"

namespace kiln::cpu {

/// Gives a tile's elements at a point: a vector, or a scalar that stands for every lane.
using TileFunction = std::function<Vec(const Point&)>;

/// The iteration's place in a chain of `across` scans.
struct Chain {
  Vec number;
  Vec step;                 ///< in scan order
  Vec relayed;              ///< whether other threads may take the chain's other steps
  Expr relayed_chains = 0;  ///< all of them or none
  int dimension = -1;       ///< of tiles, along which it runs
  Vec next_tile;            ///< how many tiles on the thread's next one is likely to lie; 0 if there is no telling
};

class Frame {
 public:
  Frame(Builder& builder, const Plan& plan, HostPlan& host, LaunchStep& step, const EntryParameters& entry);

  Builder& builder;
  const Plan& plan;
  HostPlan& host;
  const Vec services;
  WorkingMemory memory;
  Chain chain;
  std::vector<int> written_classes;  ///< the alias classes of the tensors that the `parallel` writes
  bool streams = false;              ///< Some store may have gone around the caches.

  const ir::Type& type_of(ir::Value value) const { return plan.kernel.type_of(value); }
  /// A node of the launch plan's formula, which becomes an argument of the launch.
  Vec argument(Expr expr);

  void bind(ir::Value value, const Vec& scalar) { binding(value).scalar = scalar; }
  /// Also makes the transposed copies that the plan asks for. A scalar is read at once.
  void bind(ir::Value value, const View& view);
  /// Stores the tile now, unless the plan fuses it.
  void bind(ir::Value value, TileFunction function);

  Vec scalar(ir::Value value);
  Vec read(ir::Value value, const Point& point);
  /// With a vector of the point's width for each value.
  Vecs read(std::span<const ir::Value> values, const Point& point);
  /// Null if the tile is fused.
  const View* view_of(ir::Value tile) const;

  /// Where the op that gives `tile` must put it.
  View home_of(ir::Value tile);
  /// Asks that `tile`, if it is yet to be stored, be stored in `view`.
  void offer_home(ir::Value tile, const View& view);
  /// Writes `tile` to `view`, which is contiguous along `axis`, unless it is there already.
  void copy(ir::Value tile, const View& view, int axis);

  void set_needed(int dimension, const Vec& positions) { needed_[dimension] = positions; }
  Domain domain_of(ir::Value tile) const;
  /// The lanes for a nest over `extent` positions whose body has about `weight` instructions.
  int width_for(int extent, int weight, int most_vectors = 2) const;
  /// Covers `tile` with points whose lanes run along `axis`.
  void for_each(ir::Value tile, int axis, int weight, const std::function<void(const Point&)>& visit);

 private:
  struct Binding {
    Vec scalar;
    std::vector<View> views;
    TileFunction function;
    std::optional<View> home;
  };
  struct Read {
    ir::Value value;
    Point point;
    Vec result;
  };
  Binding& binding(ir::Value value) { return bindings_[ir::index_of(value)]; }
  Vec read_fused(ir::Value tile, const Point& point);

  LaunchStep& step_;
  Vec argument_array_;
  std::unordered_map<Expr, Vec> arguments_;
  std::vector<Binding> bindings_;  // by value
  std::unordered_map<int, Vec> needed_;
  std::vector<Read> reads_;  // of fused tiles, during one outermost `read`
  int reading_depth_ = 0;
};

}  // namespace kiln::cpu
