#pragma once

#include <unordered_map>

#include "compiler/gpu/block_ir/block_ir.h"

namespace kiln::gpu::block {

/// From the values of some ops to those of their copies.
using Renaming = std::unordered_map<Value, Value>;

inline Value renamed(const Renaming& renaming, Value value) {
  const auto found = renaming.find(value);
  return found != renaming.end() ? found->second : value;
}

/// Appends ops to one region. It folds nothing, since the builder of thread IR does.
class Builder {
 public:
  Builder(Function& function, Region& region, ir::Position position)
      : function(function), region(region), position(position) {}

  Function& function;
  Region& region;
  ir::Position position;  ///< given to each new op

  /// The reference lasts until the next op is added.
  Op& add(OpKind kind, std::vector<Value> operands = {}, std::vector<Value> results = {});
  /// For an op with one `Uniform` result.
  Value scalar(OpKind kind, std::vector<Value> operands, DType type = DType::I32);

  Value argument(Expr expr);
  Value literal(DType type, std::int64_t value);
  /// On scalars.
  Value apply(ScalarOp op, Value a, Value b);
  Value apply(ScalarOp op, Value a, std::int64_t b) { return apply(op, a, literal(function[a].type.dtype, b)); }
  Value convert(DType type, Value x) { return scalar(ir::Elementwise{ScalarOp::Convert}, {x}, type); }
  /// Whether every one of these `bool`s is true.
  Value all_of(const std::vector<Value>& conditions);
  Value clamp(Value x, std::int64_t lowest, std::int64_t highest);

  /// A builder for the ops of a new branch. It lasts until the next op is added to this one.
  Builder when(Value condition);

  /// The tile in registers that need only be renamed to be in `layout`. A scalar is given back as it is.
  Value in_layout(Value tile, const Layout& layout);

  /// Appends a copy of `op`, without its regions, and adds its results to `renaming`.
  Op& clone(const Op& op, Renaming& renaming);
  /// The same for several ops, with their regions.
  void clone_whole(std::span<const Op> ops, Renaming& renaming);
};

}  // namespace kiln::gpu::block
