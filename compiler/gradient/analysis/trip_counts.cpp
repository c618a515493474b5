#include "compiler/gradient/analysis/trip_counts.h"

#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

constexpr int kMostSteps = 512;

bool has_positive_literal(const Places& places, const Op& op) {
  return static_cast<std::int64_t>(places.defs.literal(op.rhs()).value_or(0)) > 0;
}

// Replaces atoms by their bounds, from the last to be defined, as `IndexBounds` does.
class UpperBound {
 public:
  UpperBound(Copier& copier, const Places& places) : copier_(copier), places_(places) {}

  std::optional<Value> of(const Polynomial& sum) {
    const Values atoms = sum.atoms();
    const auto atom = std::ranges::find_if(atoms, [&](Value one) { return !places_.is_on_host(one); });
    if (atom == atoms.end()) return emit_sum(copier_, sum);
    const auto [factor, rest] = sum.divide(*atom);
    const bool rises = places_.is_at_most(0, factor);
    if (++steps_ > kMostSteps || !sum.is_small() || !(rises || places_.is_at_most(factor, 0))) return std::nullopt;
    if (const auto count = places_.bounds.count_of(*atom)) return of(rises ? factor * (*count - 1) + rest : rest);
    const Op* op = places_.defs.defined_by<ir::Elementwise>(*atom);
    return op != nullptr ? through(*op, factor, rest, rises) : std::nullopt;
  }

 private:
  std::optional<Value> through(const Op& op, const Polynomial& factor, const Polynomial& rest, bool rises) {
    Emitter& e = copier_.e;
    const auto operand = [&](int from_end) { return places_.bounds.polynomial(op.operands.end()[-from_end]); };
    if (op.applies(Min) || op.applies(Max) || op.applies(Select)) {
      const bool either_will_do = op.applies(rises ? Min : Max);
      const std::optional<Value> a = of(factor * operand(2) + rest);
      const std::optional<Value> b = of(factor * operand(1) + rest);
      if (a && b) return e.apply(either_will_do ? Min : Max, {*a, *b});
      return !either_will_do ? std::nullopt : a ? a : b;
    }
    if (op.operands.size() != 2 || !has_positive_literal(places_, op)) return std::nullopt;
    if (op.applies(Mod)) return of(rises ? factor * (operand(1) - 1) + rest : rest);
    if (!(op.applies(Div) || op.applies(CeilDiv)) || !factor.constant()) return std::nullopt;
    const std::optional<Value> dividend = of(rises ? operand(2) : 0 - operand(2));
    const std::optional<Value> others = of(rest);
    if (!dividend || !others) return std::nullopt;
    const Value quotient =
        e.apply(op.as<ir::Elementwise>()->op, {rises ? *dividend : e.apply(Neg, {*dividend}), copier_[op.rhs()]});
    return e.apply(Add, {e.apply(Mul, quotient, *factor.constant()), *others});
  }

  Copier& copier_;
  const Places& places_;
  int steps_ = 0;
};

// Solves `x > floor`. With `is_count`, the floor is known not to be negative.
std::optional<Value> solve(Copier& copier, const Places& places, Value x, const Index& index, Value floor,
                           bool is_count) {
  Emitter& e = copier.e;
  const auto varies = [&](Value value) { return (places.indices_in(value) & index.bit) != 0; };
  if (x == index.value) return e.apply(Max, e.apply(Add, floor, 1), 0);
  if (!varies(x)) return e.apply(Select, {e.apply(Lt, {floor, copier[x]}), e.integer(0), e.integer(ir::kEndless)});
  const Op* op = places.defs.defined_by<ir::Elementwise>(x);
  if (op == nullptr || op->operands.size() != 2) return std::nullopt;
  const auto above = [&](Value part, Value bound, bool is_still_count = false) {
    return solve(copier, places, part, index, bound, is_still_count);
  };
  if (op->applies(Min)) {
    const std::optional<Value> a = above(op->lhs(), floor, is_count);
    const std::optional<Value> b = above(op->rhs(), floor, is_count);
    return a && b ? std::optional(e.apply(Max, {*a, *b})) : std::nullopt;
  }
  if (op->applies(Add) && !varies(op->lhs())) return above(op->rhs(), e.apply(Sub, {floor, copier[op->lhs()]}));
  if (varies(op->rhs())) return std::nullopt;
  const Value other = copier[op->rhs()];
  if (op->applies(Add) || op->applies(Sub))
    return above(op->lhs(), e.apply(op->applies(Add) ? Sub : Add, {floor, other}));
  if (op->applies(Max) && is_count && e.is_all(other, 0)) return above(op->lhs(), floor);
  if (!has_positive_literal(places, *op)) return std::nullopt;
  if (op->applies(CeilDiv)) return above(op->lhs(), e.apply(Mul, {floor, other}), is_count);
  return op->applies(Mul) ? above(op->lhs(), e.apply(Div, {floor, other})) : std::nullopt;
}

}  // namespace

Value emit_sum(Copier& copier, const Polynomial& sum) {
  if (const std::optional<std::int64_t> constant = sum.constant()) return copier.e.integer(*constant);
  const Value atom = sum.atoms().front();
  const auto [factor, rest] = sum.divide(atom);
  const Value term = copier.e.apply(Mul, {emit_sum(copier, factor), copier[atom]});
  return copier.e.apply(Add, {term, emit_sum(copier, rest)});
}

std::optional<Value> most_trips(Copier& copier, const Places& places, const Op& loop) {
  const Value count = ir::LoopOp(loop).count();
  if (places.defs.literal(count) == static_cast<Bits>(ir::kEndless)) return std::nullopt;
  const std::optional<Value> bound = UpperBound(copier, places).of(places.bounds.polynomial(count));
  return bound ? std::optional(copier.e.apply(Max, *bound, 0)) : std::nullopt;
}

std::optional<Value> first_index_above(Copier& copier, const Places& places, Value count, const Index& index,
                                       Value trip) {
  return solve(copier, places, count, index, trip, /*is_count=*/true);
}

}  // namespace kiln::gradient
