#pragma once

// Forward-mode differentiation of the steps of a linear recurrence.

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "compiler/analysis/use_def.h"
#include "compiler/ir/builder.h"

namespace kiln::split {

// These take tiles of one rank, and scalars.
std::vector<ir::Value> broadcast_together(ir::Builder& builder, std::vector<ir::Value> operands);
ir::Value apply_broadcasting(ir::Builder& builder, ScalarOp op, std::vector<ir::Value> operands);

/// The slopes of values by one state. Each keeps the small shape from which it is broadcast, since it is often one
/// number or one row.
class Slopes {
 public:
  /// `defs` are those of the ops that will be followed.
  Slopes(ir::Builder& builder, const ir::BasicUseDef<ir::Op>& defs) : builder_(builder), defs_(defs) {}

  void seed(ir::Value state, ir::Value slope) { slopes_[state] = slope; }
  /// Adds the ops that give the slope of a step's result.
  void follow(const ir::Op& step);
  /// Gives a scan, which is yet to be added, one more item for the slope of each whose init is among `running`.
  void extend(ir::Op& scan, const std::unordered_set<ir::Value>& running);
  ir::Value at(ir::Value value);

 private:
  using Slope = std::optional<ir::Value>;  // nothing for 0

  Slope slope_of(const ir::Op& step);
  Slope known(ir::Value value) const { return slopes_.contains(value) ? Slope(slopes_.at(value)) : std::nullopt; }
  Slope negated(Slope a) { return a ? apply(ScalarOp::Neg, {*a}) : a; }
  Slope sum(Slope a, Slope b) { return a && b ? apply(ScalarOp::Add, {*a, *b}) : a ? a : b; }
  Slope product(ir::Value a, ir::Value b);
  ir::Value in_full(ir::Value value) { return builder_.broadcast(at(value), builder_.type_of(value).shape); }
  ir::Value unbroadcast(ir::Value value) const;
  ir::Value apply(ScalarOp op, std::vector<ir::Value> operands) {
    return apply_broadcasting(builder_, op, std::move(operands));
  }

  ir::Builder& builder_;
  const ir::BasicUseDef<ir::Op>& defs_;
  std::unordered_map<ir::Value, ir::Value> slopes_;
};

}  // namespace kiln::split
