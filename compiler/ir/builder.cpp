#include "compiler/ir/builder.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace kiln::ir {
namespace {

using Renaming = std::unordered_map<Value, Value>;

void rename_uses(std::vector<Value>& values, const Renaming& renaming) {
  for (Value& value : values) {
    if (const auto found = renaming.find(value); found != renaming.end()) value = found->second;
  }
}

void define_anew(Kernel& kernel, std::vector<Value>& values, Renaming& renaming) {
  for (Value& value : values) value = renaming[value] = kernel.new_value(kernel.type_of(value));
}

void rename_contents(Kernel& kernel, Region& region, Renaming& renaming) {
  for (Op& op : region.ops) {
    rename_uses(op.operands, renaming);
    for (Region& inner : op.regions) {
      define_anew(kernel, inner.parameters, renaming);
      rename_contents(kernel, inner, renaming);
    }
    define_anew(kernel, op.results, renaming);
  }
  rename_uses(region.yields, renaming);
}

}  // namespace

Value Builder::parameter(Type type) { return region_->parameters.emplace_back(kernel_->new_value(std::move(type))); }

std::vector<Value> Builder::add(OpKind kind, std::vector<Value> operands, const std::vector<Type>& results,
                                std::vector<Region> regions) {
  Op op{std::move(kind), std::move(operands), {}, std::move(regions), position};
  for (const Type& type : results) op.results.push_back(kernel_->new_value(type));
  return region_->ops.emplace_back(std::move(op)).results;
}

Value Builder::value(OpKind kind, std::vector<Value> operands, Type result) {
  const Value made = kernel_->new_value(std::move(result));
  region_->ops.push_back({std::move(kind), std::move(operands), {made}, {}, position});
  return made;
}

Value Builder::literal(DType type, Bits bits) { return value(Literal{bits}, {}, {type, {}}); }

Value Builder::integer(std::int64_t value) { return literal(DType::I64, static_cast<Bits>(value)); }

Value Builder::iota(int extent) { return value(Iota{}, {}, {DType::I32, {extent}}); }

Value Builder::apply(ScalarOp op, std::vector<Value> operands) {
  const bool compares = op >= ScalarOp::Eq && op <= ScalarOp::Le;
  Type result{compares ? DType::Bool : kernel_->type_of(operands.back()).dtype, {}};
  for (const Value operand : operands) {
    if (!kernel_->type_of(operand).is_scalar()) result.shape = kernel_->type_of(operand).shape;
  }
  return value(Elementwise{op}, std::move(operands), std::move(result));
}

Value Builder::reduce(ScalarOp op, Value x, int axis) {
  Type type = type_of(x);
  type.shape.erase(type.shape.begin() + axis);
  Region combiner;
  Builder inner(*kernel_, combiner, position);
  combiner.yields = {inner.apply(op, {inner.parameter({type.dtype, {}}), inner.parameter({type.dtype, {}})})};
  return add(Reduce{axis}, {x}, {type}, {std::move(combiner)}).front();
}

Value Builder::convert(Value x, DType to) {
  const Type from = type_of(x);
  return from.dtype == to ? x : value(Elementwise{ScalarOp::Convert}, {x}, {to, from.shape});
}

Value Builder::reshape(Value x, Shape shape) {
  const Type from = type_of(x);
  return from.shape == shape ? x : value(Reshape{}, {x}, {from.dtype, std::move(shape)});
}

Value Builder::broadcast(Value x, Shape shape) {
  Type from = type_of(x);
  if (!from.is_scalar()) {
    from.shape.insert(from.shape.begin(), shape.size() - from.shape.size(), 1);
    x = reshape(x, from.shape);
  }
  return from.shape == shape ? x : value(Broadcast{}, {x}, {from.dtype, std::move(shape)});
}

Value Builder::permute(Value x, std::vector<int> axes) {
  if (std::ranges::is_sorted(axes)) return x;
  Type result{kernel_->type_of(x).dtype, {}};
  for (const int axis : axes) result.shape.push_back(kernel_->type_of(x).shape[axis]);
  return value(Permute{std::move(axes)}, {x}, std::move(result));
}

Value Builder::slice(Value x, std::vector<int> offsets, Shape shape) {
  const Type from = type_of(x);
  return from.shape == shape ? x : value(Slice{std::move(offsets)}, {x}, {from.dtype, std::move(shape)});
}

Region Builder::clone(const Region& region) {
  Region copy = region;
  Renaming renaming;
  define_anew(*kernel_, copy.parameters, renaming);
  rename_contents(*kernel_, copy, renaming);
  return copy;
}

std::vector<Value> Builder::inline_region(const Region& region, const std::vector<Value>& arguments) {
  Region copy = region;
  Renaming renaming;
  for (std::size_t i = 0; i < arguments.size(); ++i) renaming[copy.parameters[i]] = arguments[i];
  rename_contents(*kernel_, copy, renaming);
  for (Op& op : copy.ops) region_->ops.push_back(std::move(op));
  return std::move(copy.yields);
}

}  // namespace kiln::ir
