#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::ir {

/// Appends ops to one region of a kernel. It works out result types, and neither folds nor checks anything: that is
/// for `simplify` and `verify`. To make an op with regions, fill each with a builder of its own and then call `add`.
class Builder {
 public:
  Builder(Kernel& kernel, Region& region, Position position = {})
      : position(position), kernel_(&kernel), region_(&region) {}

  Position position;  ///< given to each new op

  Kernel& kernel() const { return *kernel_; }
  Region& region() const { return *region_; }
  /// A copy, since making a value moves the kernel's types.
  Type type_of(Value value) const { return kernel_->type_of(value); }

  /// Adds a parameter to the region.
  Value parameter(Type type);
  std::vector<Value> add(OpKind kind, std::vector<Value> operands, const std::vector<Type>& results,
                         std::vector<Region> regions = {});
  /// `add`, for an op with one result and no region.
  Value value(OpKind kind, std::vector<Value> operands, Type result);

  Value literal(DType type, Bits bits);
  Value integer(std::int64_t value);  ///< an `i64`
  Value iota(int extent);
  /// Any operation but `Convert` and `Bitcast`, on operands that are scalars or of one shape.
  Value apply(ScalarOp op, std::vector<Value> operands);

  /// Along one axis, by a binary operation.
  Value reduce(ScalarOp op, Value x, int axis);

  // Each of these gives `x` itself where it would change nothing.
  Value convert(Value x, DType to);
  Value reshape(Value x, Shape shape);
  /// As in NumPy: `x` may have fewer axes than `shape`.
  Value broadcast(Value x, Shape shape);
  Value permute(Value x, std::vector<int> axes);
  Value slice(Value x, std::vector<int> offsets, Shape shape);

  /// A copy of `region` in which every value that it defines is new. It uses the same values from outside.
  Region clone(const Region& region);
  /// Appends a copy of the ops of `region`, with `arguments` for its parameters, and gives what it yields.
  std::vector<Value> inline_region(const Region& region, const std::vector<Value>& arguments);

 private:
  Kernel* kernel_;
  Region* region_;
};

}  // namespace kiln::ir
