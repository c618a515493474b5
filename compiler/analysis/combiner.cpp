#include "compiler/analysis/combiner.h"

#include <algorithm>
#include <cmath>

namespace kiln {

bool commutes(ScalarOp op) {
  using enum ScalarOp;
  return op == Add || op == Mul || op == And || op == Or || op == Xor || op == Eq || op == Ne || op == Min || op == Max;
}

std::optional<Bits> identity_of(ScalarOp op, DType type) {
  switch (op) {
    case ScalarOp::Add: return from_double(type, -0.0);
    case ScalarOp::Mul: return from_double(type, 1);
    case ScalarOp::Min: return from_double(type, HUGE_VAL);
    case ScalarOp::Max: return from_double(type, -HUGE_VAL);
    case ScalarOp::And: return normalize(type, ~Bits{0});
    case ScalarOp::Or:
    case ScalarOp::Xor: return 0;
    default: return std::nullopt;
  }
}

std::optional<std::vector<Bits>> identity_of(const ir::Kernel& kernel, const ir::Region& combiner) {
  const std::size_t count = combiner.yields.size();
  std::vector<Bits> identity;
  for (std::size_t i = 0; i < count; ++i) {
    const auto op = std::ranges::find(combiner.ops, combiner.yields[i], &ir::Op::result);
    const std::array own = {combiner.parameters[i], combiner.parameters[count + i]};
    if (op == combiner.ops.end() || !op->is<ir::Elementwise>() || !std::ranges::is_permutation(op->operands, own))
      return std::nullopt;
    const std::optional<Bits> bits = identity_of(op->as<ir::Elementwise>()->op, kernel.type_of(op->result()).dtype);
    if (!bits) return std::nullopt;
    identity.push_back(*bits);
  }
  return identity;
}

bool reduces_by(const ir::Op& op, ScalarOp operation) {
  if (!op.is<ir::Reduce>() || op.results.size() != 1) return false;
  const ir::Region& combiner = op.body();
  return combiner.ops.size() == 1 && combiner.ops[0].applies(operation) &&
         combiner.yields[0] == combiner.ops[0].result() &&
         std::ranges::is_permutation(combiner.ops[0].operands, combiner.parameters);
}

ir::Region flipped(ir::Region combiner) {
  std::ranges::rotate(combiner.parameters, combiner.parameters.begin() + std::ssize(combiner.yields));
  return combiner;
}

}  // namespace kiln
