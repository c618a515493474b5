#include "compiler/analysis/makers.h"

#include <algorithm>
#include <cmath>

namespace kiln::ir {
namespace {

bool only_repeats(const Op& op) { return op.is<Broadcast>() || op.is<Reshape>(); }

}  // namespace

Makers::Makers(const Kernel& kernel) : kernel(kernel), makers_(kernel.types.size()) {
  walk(kernel.body, [&](const Op& op) {
    for (const Value result : op.results) makers_[index_of(result)] = &op;
  });
}

const Op* Makers::find(Value value, ScalarOp op) const {
  const Op* maker = (*this)[value];
  return maker != nullptr && maker->applies(op) ? maker : nullptr;
}

std::optional<Bits> Makers::constant(Value value) const {
  const Op* maker = (*this)[value];
  for (int depth = 0; maker != nullptr && only_repeats(*maker) && depth < kDeepest; ++depth) {
    maker = (*this)[maker->operands[0]];
  }
  return maker != nullptr && maker->is<Literal>() ? std::optional(maker->as<Literal>()->value) : std::nullopt;
}

bool Makers::is_never_negative(Value value, int depth) const {
  const DType type = kernel.type_of(value).dtype;
  const Op* maker = (*this)[value];
  if (!is_float(type) && !is_signed_integer(type)) return true;
  if (maker == nullptr || depth == 0) return false;
  const bool is_largest = maker->is<Reduce>() && maker->regions[0].ops.size() == 1 &&
                          find(maker->regions[0].yields[0], ScalarOp::Max) != nullptr;
  if (only_repeats(*maker) || maker->is<Permute>() || maker->is<Slice>() || is_largest)
    return is_never_negative(maker->operands[0], depth - 1);
  if (const Op* conversion = find(value, ScalarOp::Convert)) {
    const Value source = conversion->operands[0];
    return (is_float(type) || size_of(type) > size_of(kernel.type_of(source).dtype)) &&
           is_never_negative(source, depth - 1);
  }
  const Op* product = find(value, ScalarOp::Mul);
  const bool is_square = product != nullptr && are_same(product->operands[0], product->operands[1]);
  return is_float(type) && (is_square || find(value, ScalarOp::Abs) != nullptr);
}

bool Makers::is_finite(Value value, int depth) const {
  const DType type = kernel.type_of(value).dtype;
  const Op* maker = (*this)[value];
  if (!is_float(type)) return true;
  if (const std::optional<Bits> known = constant(value)) return std::isfinite(to_double(type, *known));
  if (maker == nullptr || depth == 0) return false;
  if (const Op* conversion = find(value, ScalarOp::Convert)) {
    const DType from = kernel.type_of(conversion->operands[0]).dtype;
    return (size_of(from) == 1 || size_of(type) >= 4) && size_of(from) <= size_of(type) &&
           is_finite(conversion->operands[0], depth - 1);
  }
  const bool only_moves = only_repeats(*maker) || maker->is<Permute>() || maker->is<Slice>() || maker->is<Insert>() ||
                          find(value, ScalarOp::Select) != nullptr;
  return only_moves && std::ranges::all_of(maker->operands, [&](Value x) { return is_finite(x, depth - 1); });
}

bool Makers::are_same(Value a, Value b, int depth) const {
  if (a == b) return true;
  const Op* left = (*this)[a];
  const Op* right = (*this)[b];
  if (left == nullptr || right == nullptr || depth == 0 || !left->regions.empty()) return false;
  return left->kind == right->kind && kernel.type_of(a) == kernel.type_of(b) &&
         std::ranges::equal(left->operands, right->operands,
                            [&](Value x, Value y) { return are_same(x, y, depth - 1); });
}

bool Makers::draws_on(Value value, const std::function<bool(Value)>& test) const {
  std::vector<Value> seen = {value};
  for (std::size_t i = 0; i < seen.size() && i < kMostSearched; ++i) {
    if (test(seen[i])) return true;
    const Op* maker = (*this)[seen[i]];
    if (maker == nullptr || !(maker->is<Elementwise>() || only_repeats(*maker))) continue;
    for (const Value operand : maker->operands) {
      if (std::ranges::find(seen, operand) == seen.end()) seen.push_back(operand);
    }
  }
  return false;
}

const Op* Makers::updated_by(const Op& store) const {
  const Op* found = nullptr;
  draws_on(store.operands[0], [&](Value value) {
    const Op* maker = (*this)[value];
    if (maker != nullptr && maker->is<Load>() && maker->access()->tensor == store.access()->tensor) found = maker;
    return found != nullptr;
  });
  return found;
}

}  // namespace kiln::ir
