#include "compiler/analysis/value_tracking.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/operands.h"

namespace kiln::ir {
namespace {

bool only_repeats(const Op& op) { return op.is<Broadcast>() || op.is<Reshape>(); }

}  // namespace

std::optional<Bits> ValueTracking::constant(Value value) const {
  const Op* op = definition(value);
  for (int depth = 0; op != nullptr && only_repeats(*op) && depth < kDeepest; ++depth) {
    op = definition(op->source());
  }
  return op != nullptr && op->is<Literal>() ? std::optional(op->as<Literal>()->value) : std::nullopt;
}

bool ValueTracking::is_never_negative(Value value, int depth) const {
  const DType type = kernel.type_of(value).dtype;
  const Op* op = definition(value);
  if (!is_float(type) && !is_signed_integer(type)) return true;
  if (op == nullptr || depth == 0) return false;
  const bool is_largest = op->is<Reduce>() && FoldOp(*op).combiner().ops.size() == 1 &&
                          defined_by(FoldOp(*op).combiner().yields[0], ScalarOp::Max) != nullptr;
  if (only_repeats(*op) || op->is<Permute>() || op->is<Slice>() || is_largest)
    return is_never_negative(op->source(), depth - 1);
  if (const Op* conversion = defined_by(value, ScalarOp::Convert)) {
    const Value source = conversion->source();
    return (is_float(type) || size_of(type) > size_of(kernel.type_of(source).dtype)) &&
           is_never_negative(source, depth - 1);
  }
  const Op* product = defined_by(value, ScalarOp::Mul);
  const bool is_square = product != nullptr && are_same(product->lhs(), product->rhs());
  return is_float(type) && (is_square || defined_by(value, ScalarOp::Abs) != nullptr);
}

bool ValueTracking::is_finite(Value value, int depth) const {
  const DType type = kernel.type_of(value).dtype;
  const Op* op = definition(value);
  if (!is_float(type) || type == DType::F4E2M1) return true;
  if (const std::optional<Bits> known = constant(value)) return std::isfinite(to_double(type, *known));
  if (op == nullptr || depth == 0) return false;
  if (const Op* conversion = defined_by(value, ScalarOp::Convert)) {
    const DType from = kernel.type_of(conversion->source()).dtype;
    return (size_of(from) == 1 || size_of(type) >= 4) && (from != DType::E8M0 || type != DType::F16) &&
           size_of(from) <= size_of(type) && is_finite(conversion->source(), depth - 1);
  }
  const bool only_moves = only_repeats(*op) || op->is<Permute>() || op->is<Slice>() || op->is<Insert>() ||
                          defined_by(value, ScalarOp::Select) != nullptr;
  return only_moves && std::ranges::all_of(op->operands, [&](Value x) { return is_finite(x, depth - 1); });
}

bool ValueTracking::are_same(Value a, Value b, int depth) const {
  if (a == b) return true;
  const Op* left = definition(a);
  const Op* right = definition(b);
  if (left == nullptr || right == nullptr || depth == 0 || !left->regions.empty() || left->is<Atomic>()) return false;
  return left->kind == right->kind && kernel.type_of(a) == kernel.type_of(b) &&
         std::ranges::equal(left->operands, right->operands,
                            [&](Value x, Value y) { return are_same(x, y, depth - 1); });
}

bool ValueTracking::draws_on(Value value, const std::function<bool(Value)>& test) const {
  std::vector<Value> seen = {value};
  for (std::size_t i = 0; i < seen.size() && i < kMostSearched; ++i) {
    if (test(seen[i])) return true;
    const Op* op = definition(seen[i]);
    if (op == nullptr || !(op->is<Elementwise>() || only_repeats(*op))) continue;
    for (const Value operand : op->operands) {
      if (std::ranges::find(seen, operand) == seen.end()) seen.push_back(operand);
    }
  }
  return false;
}

const Op* ValueTracking::updated_by(const Op& store) const {
  const Op* found = nullptr;
  draws_on(AccessOp(store).value(), [&](Value value) {
    const Op* op = definition(value);
    if (op != nullptr && op->is<Load>() && op->access()->tensor == store.access()->tensor) found = op;
    return found != nullptr;
  });
  return found;
}

}  // namespace kiln::ir
