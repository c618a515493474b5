// A softmax subtracts a maximum only to stay in range: its results are the same for any shift. So the gradient of that
// maximum is 0, and working it out would cost a pass and leave rounding errors. This proves that, and stops it.
//
// Let the maximum grow by d. A value that depends on it is *shifted* if it grows by `rate` d, and *scaled* if it is
// multiplied by exp(`rate` d). `exp` makes the one into the other, and a quotient of scaled values loses the factor.

#include <cmath>
#include <numbers>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>

#include "compiler/analysis/combiner.h"
#include "compiler/analysis/reshapes.h"
#include "compiler/analysis/value_tracking.h"
#include "compiler/gradient/analysis/activity.h"
#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using std::numbers::ln2;

constexpr int kMostMaxima = 32;
constexpr double kRounding = 1e-6;  // `simplify` folds constants into one another.

struct Effect {
  enum class Kind : std::uint8_t { None, Zero, Shifted, Scaled, Other };  ///< `Zero` is a value that any factor keeps.
  Kind kind = Kind::None;
  double rate = 0;
  Values factors;         ///< more of the rate: scalars, sorted
  std::vector<int> axes;  ///< Each element of the maximum has a d of its own. These are its axes, in this value.

  bool is_fixed() const { return kind == Kind::None || kind == Kind::Zero; }
  bool is_like(const Effect& other) const {
    return kind == other.kind && factors == other.factors && axes == other.axes;
  }
};
using enum Effect::Kind;

Effect times(Effect effect, double factor) {
  effect.rate *= factor;
  return effect;
}

// Of a sum of shifted values, or a product of scaled ones.
Effect add_rates(Effect a, const Effect& b, Effect::Kind kind) {
  if (a.is_fixed() || b.is_fixed()) {
    const Effect& moving = a.is_fixed() ? b : a;
    return moving.is_fixed() ? Effect{} : moving.kind == kind ? moving : Effect{Other};
  }
  if (a.kind != kind || !a.is_like(b)) return {Other};
  a.rate += b.rate;
  return std::abs(a.rate) <= kRounding * std::abs(b.rate) ? Effect{} : a;
}

// Of a value that is either.
Effect either(const Effect& a, const Effect& b) {
  if (a.kind == Zero || b.kind == Zero) {
    const Effect& other = a.kind == Zero ? b : a;
    return other.kind == Shifted ? Effect{Other} : other;
  }
  return a.is_like(b) && std::abs(a.rate - b.rate) <= kRounding * std::abs(a.rate) ? a : Effect{Other};
}

Effect sum_of(const Effect& a, const Effect& b) {
  return a.kind == Scaled || b.kind == Scaled ? either(a, b) : add_rates(a, b, Shifted);
}

class Invariance {
 public:
  Invariance(const ir::ValueTracking& defs, const Activity& activity, const std::set<Value>& stopped, Value maximum)
      : defs_(defs), activity_(activity), stopped_(stopped), maximum_(maximum) {}

  bool holds() {
    visit(*defs_.region(maximum_));
    const auto is_fixed = [&](Value value) { return of(value).is_fixed(); };
    return holds_ && std::ranges::all_of(defs_.region(maximum_)->yields, is_fixed);
  }

 private:
  Effect of(Value value) const {
    if (const auto found = effects_.find(value); found != effects_.end()) return found->second;
    return {defs_.constant(value) == 0 ? Zero : None};
  }

  void set(Value value, Effect effect) {
    if (value == maximum_) {
      effect = {Shifted, 1};
      for (int axis = 0; axis < defs_.type_of(value).rank(); ++axis) {
        if (defs_.type_of(value).shape[axis] > 1) effect.axes.push_back(axis);
      }
    }
    if (activity_.is_active(value) && !stopped_.contains(value)) effects_[value] = std::move(effect);
  }

  void visit(const Region& region) {
    for (const Op& op : region.ops) {
      if (op.is<ir::For>()) {
        visit_loop(ir::LoopOp(op));
      } else if (op.is<ir::If>()) {
        for (const Region& side : op.regions) visit(side);
        for (std::size_t i = 0; i < op.results.size(); ++i)
          set(op.results[i], either(of(op.regions[0].yields[i]), of(op.regions[1].yields[i])));
      } else if (op.access() != nullptr && !op.is<ir::Load>()) {
        holds_ &= !activity_.is_active_tensor(op.access()->tensor) || of(ir::AccessOp(op).value()).is_fixed();
      } else {
        const bool is_fixed = std::ranges::all_of(op.operands, [&](Value operand) { return of(operand).is_fixed(); });
        for (const Value result : op.results) set(result, is_fixed ? Effect{} : effect_of(op));
      }
    }
  }

  // An effect only ever goes from `Zero` to another kind, and from there to `Other`.
  void visit_loop(const ir::LoopOp<const Op>& loop) {
    const Values& results = loop.op.results;
    for (std::size_t i = 0; i < results.size(); ++i) set(loop.carried(i), of(loop.init(i)));
    for (bool has_changed = true; has_changed;) {
      has_changed = false;
      visit(loop.op.body());
      for (std::size_t i = 0; i < results.size(); ++i) {
        const Effect before = of(loop.carried(i));
        set(loop.carried(i), either(before, of(loop.next(i))));
        has_changed |= of(loop.carried(i)).kind != before.kind;
      }
    }
    for (std::size_t i = 0; i < results.size(); ++i) set(results[i], of(loop.carried(i)));
  }

  Effect through_view(const Op& op) const {
    Effect effect = of(op.source());
    const Shape& from = defs_.type_of(op.source()).shape;
    const Shape& to = defs_.type_of(op.result()).shape;
    for (int& axis : effect.axes) {
      if (const auto* permute = op.as<ir::Permute>())
        axis = static_cast<int>(std::ranges::find(permute->axes, axis) - permute->axes.begin());
      if (!op.is<ir::Reshape>()) continue;
      const std::optional<int> kept = axis_after_reshape(from, axis, to);
      if (!kept) return {Other};
      axis = *kept;
    }
    return effect;
  }

  // A sum along an axis keeps a factor that is the same all along it.
  static Effect summed(const Effect& effect, int axis) {
    if (effect.is_fixed()) return {};
    return effect.kind == Scaled && std::ranges::count(effect.axes, axis) == 0 ? effect : Effect{Other};
  }

  Effect product(Value x, Value y) const {
    if (of(y).kind == Shifted) std::swap(x, y);
    Effect effect = of(x);
    if (effect.kind != Shifted) return add_rates(effect, of(y), Scaled);
    if (!of(y).is_fixed() || !defs_.type_of(y).is_scalar()) return {Other};
    for (Values pending = {y}; !pending.empty();) {
      const Value factor = pending.back();
      pending.pop_back();
      if (const Op* inner = defs_.defined_by(factor, Mul);
          inner != nullptr && pending.size() + effect.factors.size() < 16) {
        pending.insert(pending.end(), inner->operands.begin(), inner->operands.end());
      } else if (const std::optional<Bits> bits = defs_.literal(factor)) {
        effect.rate *= to_double(defs_.type_of(factor).dtype, *bits);
      } else {
        effect.factors.insert(std::ranges::upper_bound(effect.factors, factor), factor);
      }
    }
    return effect;
  }

  Effect of_elementwise(const Op& op) const {
    Effect x = of(op.source());
    const auto becomes = [&](Effect::Kind from, Effect::Kind to, double factor) {
      return std::exchange(x.kind, to) == from ? times(x, factor) : Effect{Other};
    };
    switch (op.as<ir::Elementwise>()->op) {
      case Add: return sum_of(x, of(op.rhs()));
      case Sub: return sum_of(x, times(of(op.rhs()), of(op.rhs()).kind == Shifted ? -1 : 1));
      case Neg: return times(x, x.kind == Shifted ? -1 : 1);
      case Mul: return product(op.lhs(), op.rhs());
      case Fma: return sum_of(product(op.lhs(), op.rhs()), of(op.operands[2]));
      case Div:
      case FastDiv: return add_rates(x, times(of(op.rhs()), -1), Scaled);
      case Exp: return becomes(Shifted, Scaled, 1);
      case Exp2: return becomes(Shifted, Scaled, ln2);
      case Exp4: return becomes(Shifted, Scaled, 2 * ln2);
      case Log: return becomes(Scaled, Shifted, 1);
      case Log2: return becomes(Scaled, Shifted, 1 / ln2);
      case Convert: return x;
      case Select:
        return guarded_maximum(defs_, op) ? of(op.operands[2]) : either(of(op.operands[1]), of(op.operands[2]));
      default: return {Other};
    }
  }

  Effect effect_of(const Op& op) const {
    if (is_view(op)) return through_view(op);
    if (op.is<ir::Elementwise>()) return of_elementwise(op);
    if (const auto* rule = op.as<ir::WithGradient>()) return rule->is_same_value ? of(op.operands[1]) : Effect{Other};
    if (const ir::DotOp dot(op); op.is<ir::Dot>()) {
      const int rank = defs_.type_of(op.result()).rank();
      return sum_of(add_rates(summed(of(dot.a()), rank - 1), summed(of(dot.b()), rank - 2), Scaled),
                    of(dot.accumulator()));
    }
    if (!reduces_by(op, Add) || (ir::chain_of(op) && ir::chain_of(op) != chain_of_maximum())) return {Other};
    Effect effect = summed(of(op.source()), ir::FoldOp(op).axis());
    for (int& axis : effect.axes) axis -= axis > ir::FoldOp(op).axis() ? 1 : 0;
    return effect;
  }

  std::optional<int> chain_of_maximum() const { return ir::chain_of(*defs_.definition(maximum_)); }

  const ir::ValueTracking& defs_;
  const Activity& activity_;
  const std::set<Value>& stopped_;
  Value maximum_;
  std::unordered_map<Value, Effect> effects_;
  bool holds_ = true;
};

// From the last, since a loop may go on from the maximum of an earlier one.
std::set<Value> shifts_in(const ir::Kernel& kernel, const Request& request) {
  const ir::ValueTracking defs(kernel);
  const Activity activity(kernel, request);
  Values maxima;
  ir::walk(kernel.body, [&](const Op& op) {
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      const bool is_maximum =
          op.is<ir::For>() ? defs.defined_by(ir::LoopOp(op).next(i), Max) != nullptr : reduces_by(op, Max);
      if (is_maximum && activity.is_active(op.results[i])) maxima.push_back(op.results[i]);
    }
  });
  std::set<Value> stopped;
  for (const Value maximum : maxima | std::views::reverse | std::views::take(kMostMaxima)) {
    if (Invariance(defs, activity, stopped, maximum).holds()) stopped.insert(maximum);
  }
  return stopped;
}

class Stopper : public Copier {
 public:
  Stopper(const ir::Kernel& kernel, const Request& request) : Copier(kernel), shifts_(shifts_in(kernel, request)) {}

  void copy(const Op& op) override {
    Copier::copy(op);
    for (const Value result : op.results) {
      if (!shifts_.contains(result)) continue;
      const Region nothing = e.region({old.type_of(result)}, [](const Values&) { return Values(); });
      bind(result, e.emit(ir::WithGradient{}, {(*this)[result]}, {old.type_of(result)}, {nothing})[0]);
    }
  }

 private:
  std::set<Value> shifts_;
};

}  // namespace

std::optional<Value> guarded_maximum(const ir::ValueTracking& defs, const Op& op) {
  const Op* test = op.applies(Select) ? defs.defined_by(ir::SelectOp(op).condition(), Eq) : nullptr;
  if (test == nullptr || test->lhs() != ir::SelectOp(op).if_false()) return std::nullopt;
  const std::optional<Bits> bits = defs.constant(test->rhs());
  return bits && std::isinf(to_double(defs.type_of(test->rhs()).dtype, *bits)) ? std::optional(test->lhs())
                                                                               : std::nullopt;
}

void stop_shifts(ir::Kernel& kernel, const Request& request) {
  kernel = Stopper(kernel, request).run();
  simplify(kernel);
}

}  // namespace kiln::gradient
