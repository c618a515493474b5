#include "compiler/analysis/index_bounds.h"

#include <algorithm>

#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using enum ScalarOp;
using ir::Op;
using ir::Value;

constexpr int kDeepest = 24;

std::optional<ScalarOp> scalar_op(const Op& op) {
  return op.is<ir::Elementwise>() ? std::optional(op.as<ir::Elementwise>()->op) : std::nullopt;
}

}  // namespace

IndexBounds::IndexBounds(const ir::Kernel& kernel) : tracking_(kernel) {
  ir::walk(kernel.body, [&](const Op& op) {
    const std::size_t indices = op.is<ir::Parallel>() ? op.operands.size() : op.is<ir::For>() ? 1 : 0;
    for (std::size_t i = 0; i < indices; ++i) counts_[op.body().parameters[i]] = op.operands[i];
    if (op.results.size() != 1) return;
    if (std::optional<Polynomial> sum = arithmetic(op); sum && sum->is_small())
      polynomials_[op.result()] = std::move(*sum);
  });
}

std::optional<Polynomial> IndexBounds::arithmetic(const Op& op) const {
  if (tracking_.kernel.type_of(op.result()) != ir::Type{DType::I64, {}}) return std::nullopt;
  if (const auto* literal = op.as<ir::Literal>()) return static_cast<std::int64_t>(literal->value);
  const std::optional<ScalarOp> kind = scalar_op(op);
  if (kind == Neg) return 0 - polynomial(op.source());
  if (kind == Add) return polynomial(op.lhs()) + polynomial(op.rhs());
  if (kind == Sub) return polynomial(op.lhs()) - polynomial(op.rhs());
  if (kind == Mul) return polynomial(op.lhs()) * polynomial(op.rhs());
  // The number of a tile, as in `l.start / B`.
  const Op* start = kind == Div ? tracking_.defined_by(op.lhs(), Mul) : nullptr;
  if (start != nullptr && start->rhs() == op.rhs() && polynomial(op.rhs()).constant() > 0)
    return polynomial(start->lhs());
  return std::nullopt;
}

Polynomial IndexBounds::polynomial(Value value) const {
  const auto found = polynomials_.find(value);
  return found == polynomials_.end() ? Polynomial(value) : found->second;
}

std::optional<Polynomial> IndexBounds::count_of(Value value) const {
  return counts_.contains(value) ? std::optional(polynomial(counts_.at(value))) : std::nullopt;
}

// Where a loop's body runs, its count `max(n, 0)` is `n`.
Polynomial IndexBounds::positive_count(Value index) const {
  const Value count = counts_.at(index);
  const Op* clamp = tracking_.defined_by(count, Max);
  return polynomial(clamp != nullptr && polynomial(clamp->rhs()).constant() == 0 ? clamp->lhs() : count);
}

std::optional<IndexRange> IndexBounds::range(const Op& access, int axis) const {
  const ir::Subscript& subscript = access.access()->subscripts[axis];
  const Value index = ir::AccessOp(access).index(subscript);
  if (subscript.kind != ir::Subscript::Kind::Span) return range_of_tile(index, 0);
  const ir::Type& tile = tracking_.kernel.type_of(ir::AccessOp(access).tile());
  const Polynomial start = polynomial(index);
  return {{start, {start + tile.shape[subscript.tile_axis], polynomial(ir::AccessOp(access).limit(subscript))}}};
}

std::optional<IndexRange> IndexBounds::range_of_tile(Value tile, int depth) const {
  const ir::Type& type = tracking_.kernel.type_of(tile);
  if (type == ir::Type{DType::I64, {}}) return {{polynomial(tile), {polynomial(tile) + 1}}};
  if (depth > kDeepest / 3 || tracking_.definition(tile) == nullptr) return std::nullopt;
  const Op& op = *tracking_.definition(tile);
  if (op.is<ir::Iota>()) return {{0, {type.shape[0]}}};

  const std::optional<ScalarOp> kind = scalar_op(op);
  const bool only_moves = op.is<ir::Broadcast>() || op.is<ir::Reshape>() || op.is<ir::Permute>() || op.is<ir::Slice>();
  if (only_moves || (kind == Convert && type.dtype == DType::I64)) return range_of_tile(op.source(), depth + 1);
  if (type.dtype != DType::I64 || (kind != Add && kind != Sub && kind != Mul)) return std::nullopt;
  const std::optional<IndexRange> a = range_of_tile(op.lhs(), depth + 1);
  const std::optional<IndexRange> b = range_of_tile(op.rhs(), depth + 1);
  const auto is_small = [](const IndexRange& part) { return part.first.is_small() && part.ends[0].is_small(); };
  if (!a || !b || !is_small(*a) || !is_small(*b)) return std::nullopt;
  if (kind == Add) return {{a->first + b->first, {a->ends[0] + b->ends[0] - 1}}};
  if (kind == Sub) return {{a->first - b->ends[0] + 1, {a->ends[0] - b->first}}};
  const Polynomial scale = polynomial(op.rhs());
  if (scale.constant().value_or(-1) < 0) return std::nullopt;
  return {{a->first * scale, {(a->ends[0] - 1) * scale + 1}}};
}

bool IndexBounds::is_nonnegative(const Polynomial& sum, int depth) {
  if (!has_steps_left() || depth > kDeepest || !sum.is_small()) return false;
  if (const std::optional<std::int64_t> constant = sum.constant()) return *constant >= 0;
  if (assumption_ && (sum - *assumption_).constant().value_or(-1) >= 0) return true;
  const Value atom = sum.atoms().front();
  const auto [factor, rest] = sum.divide(atom);
  if (std::ranges::count(factor.atoms(), atom) != 0) return false;
  if (is_nonnegative(factor, depth + 1)) return holds_at_bound(atom, true, factor, rest, depth + 1);
  return is_nonnegative(0 - factor, depth + 1) && holds_at_bound(atom, false, factor, rest, depth + 1);
}

// Whether `factor * bound + rest` is not negative, for a lower or an upper bound of the atom.
bool IndexBounds::holds_at_bound(Value atom, bool is_lower, const Polynomial& factor, const Polynomial& rest,
                                 int depth) {
  const auto holds = [&](const Polynomial& bound) { return is_nonnegative(factor * bound + rest, depth); };
  if (counts_.contains(atom)) return holds(is_lower ? 0 : positive_count(atom) - 1);
  if (tracking_.definition(atom) == nullptr) return false;
  const Op& op = *tracking_.definition(atom);
  if (const auto* argument = op.as<ir::Argument>())
    return is_lower && argument->input.kind == Input::Kind::Size && holds(0);

  const auto operand = [&](std::size_t i) { return polynomial(op.operands[i]); };
  const std::optional<ScalarOp> kind = scalar_op(op);
  if (kind == Min || kind == Max) {
    if ((kind == Max) == is_lower) return holds(operand(0)) || holds(operand(1));
    return holds(operand(0)) && holds(operand(1));
  }
  if (kind == Select) {
    const std::optional<bool> condition = truth(ir::SelectOp(op).condition(), depth);
    return (condition == false || holds(operand(1))) && (condition == true || holds(operand(2)));
  }
  if (kind == Div || kind == CeilDiv)
    return is_lower && holds(0) && is_nonnegative(operand(0), depth) && is_nonnegative(operand(1), depth);
  return kind == Mod && is_nonnegative(operand(1) - 1, depth) && holds(is_lower ? 0 : operand(1) - 1);
}

std::optional<bool> IndexBounds::truth(Value condition, int depth) {
  const Op* comparison = tracking_.defined_by(condition, Lt);
  if (comparison == nullptr) comparison = tracking_.defined_by(condition, Le);
  if (comparison == nullptr || tracking_.kernel.type_of(comparison->lhs()).dtype != DType::I64) return std::nullopt;
  const Polynomial slack =
      polynomial(comparison->rhs()) - polynomial(comparison->lhs()) - (comparison->applies(Lt) ? 1 : 0);
  if (is_nonnegative(slack, depth + 1)) return true;
  return is_nonnegative(-1 - slack, depth + 1) ? std::optional(false) : std::nullopt;
}

std::optional<bool> IndexBounds::truth_if_repeated(Value condition, Value index) {
  assumption_ = positive_count(index) - 2;
  const std::optional<bool> result = truth(condition, 0);
  assumption_.reset();
  return result;
}

}  // namespace kiln
