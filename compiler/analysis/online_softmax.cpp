// The proof walks back from each sum's next value. A *gap* is `(x - higher) * c`, and a *weight* is linear in the
// exponential of one. Each is followed together with its axis of rows, so that no weight moves to another row.

#include "compiler/analysis/online_softmax.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_set>
#include <utility>

#include "compiler/analysis/combiner.h"
#include "compiler/analysis/reshapes.h"
#include "compiler/analysis/running_values.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using enum ScalarOp;
using ir::Op;
using ir::Value;
using RowAxis = OnlineSoftmax::RowAxis;
using Found = std::optional<RowAxis>;

constexpr int kMostSteps = 1024;
constexpr double kRounding = 1e-6;  // `simplify` folds constants into one another.

Found agreed(const Found& a, const Found& b) { return a == b ? a : std::nullopt; }

class Prover {
 public:
  Prover(const ir::UseDef& defs, const Op& loop) : defs_(defs), loop_(loop), running_(running_values(loop)) {}

  std::optional<OnlineSoftmax> run(std::size_t maximum) && {
    top_ = loop_.carried(maximum);
    higher_ = loop_.next(maximum);
    const Op* update = defs_.defined_by(higher_, Max);
    const ir::Type& type = defs_.type_of(top_);
    if (update == nullptr || type.rank() > 1 || !is_float(type.dtype)) return std::nullopt;
    own_ = update->lhs() == top_ ? update->rhs() : update->lhs();
    if (std::ranges::count(update->operands, top_) != 1 || runs(own_)) return std::nullopt;
    if (std::ranges::any_of(loop_.op.body().ops, [&](const Op& op) { return shows_running_value(op); }))
      return std::nullopt;
    found_.maximum = maximum;
    const std::unordered_set<Value> from_top = values_from(loop_.op, {top_});
    std::unordered_set<Value> own = {top_};
    for (std::size_t i = 0; i < loop_.op.results.size(); ++i) {
      if (!from_top.contains(loop_.next(i))) found_.others.push_back(i);
      if (i == maximum || !from_top.contains(loop_.next(i))) continue;
      const Found axis = rescaled(loop_.next(i), loop_.carried(i));
      if (!axis) return std::nullopt;
      found_.sums.push_back({i, *axis});
      own.insert(loop_.carried(i));
    }
    own = values_from(loop_.op, own);
    if (std::ranges::any_of(found_.others, [&](std::size_t i) { return own.contains(loop_.next(i)); }))
      return std::nullopt;
    const auto is_the_same = [&](const Rate& rate) {
      return std::abs(rate.constant / rates_[0].constant - 1) < kRounding &&
             std::ranges::is_permutation(rate.variables, rates_[0].variables);
    };
    return !rates_.empty() && std::ranges::all_of(rates_, is_the_same) ? std::optional(found_) : std::nullopt;
  }

 private:
  // c, for an exponential to the base e.
  struct Rate {
    double constant = 1;
    std::vector<Value> variables;
  };

  struct Exponential {
    Value x{};
    RowAxis axis;
    std::vector<Value> factors;
  };

  bool runs(Value value) const { return running_.contains(value); }

  bool shows_running_value(const Op& op) const {
    const ir::Effects effects = ir::effects_of(op);
    return (effects.reports || !effects.writes.empty()) && uses_any(op, running_);
  }

  Value root_of(Value value) const {
    for (const Op* op = nullptr; (op = defs_.definition(value)) != nullptr && is_view(*op);) value = op->source();
    return value;
  }

  bool is_zero(Value value) const {
    const std::optional<Bits> bits = defs_.literal(root_of(value));
    return bits && to_double(defs_.type_of(value).dtype, *bits) == 0;
  }

  // Where a view puts the rows of its source.
  Found through(const Op& view, const Found& source) const {
    if (!source || !*source || view.is<ir::Broadcast>()) return source;
    if (const auto* permute = view.as<ir::Permute>())
      return static_cast<int>(std::ranges::find(permute->axes, **source) - permute->axes.begin());
    const RowAxis kept =
        axis_after_reshape(defs_.type_of(view.source()).shape, **source, defs_.type_of(view.result()).shape);
    return kept ? Found(kept) : std::nullopt;
  }

  // If `value` only repeats `row`, which has one element for each row.
  Found repeats(Value value, Value row) const {
    if (value == row) return defs_.type_of(row).elements() > 1 ? RowAxis(0) : RowAxis();
    const Op* op = defs_.definition(value);
    return op != nullptr && is_view(*op) ? through(*op, repeats(op->source(), row)) : std::nullopt;
  }

  void multiply(Rate& rate, Value factor) {
    factor = root_of(factor);
    if (const std::optional<Bits> bits = defs_.literal(factor)) {
      rate.constant *= to_double(defs_.type_of(factor).dtype, *bits);
    } else if (const Op* product = defs_.defined_by(factor, Mul); product != nullptr && ++steps_ < kMostSteps) {
      for (const Value operand : product->operands) multiply(rate, operand);
    } else {
      rate.variables.push_back(factor);
    }
  }

  std::optional<Exponential> gap(Value value) const {
    const Op* op = defs_.defined_by<ir::Elementwise>(value);
    if (op != nullptr && op->applies(Sub)) {
      const Found axis = repeats(op->rhs(), higher_);
      return axis ? std::optional(Exponential{op->lhs(), *axis, {}}) : std::nullopt;
    }
    if (op == nullptr || !op->applies(Mul)) return std::nullopt;
    const auto [inner, factor] = runs(op->lhs()) ? std::pair(op->lhs(), op->rhs()) : std::pair(op->rhs(), op->lhs());
    const Value root = root_of(factor);
    std::optional<Exponential> found = gap(inner);
    if (!found || defs_.is_inside(root, loop_.op) || defs_.type_of(root).rank() > 1 ||
        (defs_.type_of(root).elements() > 1 && repeats(factor, root) != Found(found->axis))) {
      return std::nullopt;
    }
    found->factors.push_back(root);
    return found;
  }

  std::optional<Exponential> exponential(const Op& op) {
    if (!op.applies(Exp) && !op.applies(Exp2) && !op.applies(Exp4)) return std::nullopt;
    std::optional<Exponential> found = gap(op.source());
    if (!found) return std::nullopt;
    Rate rate{op.applies(Exp) ? 1 : (op.applies(Exp2) ? 1 : 2) * std::numbers::ln2, {}};
    for (const Value factor : found->factors) multiply(rate, factor);
    rates_.push_back(std::move(rate));
    return found;
  }

  // exp((top - higher) * c)
  Found shrinks(Value value) {
    const Op* op = defs_.definition(value);
    if (op == nullptr) return std::nullopt;
    if (is_view(*op)) return through(*op, shrinks(op->source()));
    const std::optional<Exponential> found = exponential(*op);
    if (!found) return std::nullopt;
    found_.exponential = op->as<ir::Elementwise>()->op;
    found_.factors = found->factors;
    return agreed(found->axis, repeats(found->x, top_));
  }

  // A part of the loop may have a far lower maximum than the whole. So a weight is sure not to overflow only if its x
  // went into this trip's maximum, wherever all of `masks` hold.
  bool is_bounded(const Exponential& power, const std::vector<Value>& masks) const {
    if (repeats(power.x, own_) == Found(power.axis)) return true;
    Value largest = own_;
    std::vector<int> axes;  // the last to go is the first
    for (const Op* op = nullptr; (op = defs_.definition(largest)) != nullptr && reduces_by(*op, Max);) {
      axes.push_back(ir::FoldOp(*op).axis());
      largest = op->source();
    }
    RowAxis axis = *repeats(own_, own_);
    for (const int gone : axes) axis = axis && gone <= *axis ? *axis + 1 : axis;
    while (largest != power.x) {
      const Op* select = defs_.defined_by(largest, Select);
      if (select == nullptr || std::ranges::count(masks, ir::SelectOp(*select).condition()) == 0) return false;
      largest = ir::SelectOp(*select).if_true();
    }
    return axis == power.axis;
  }

  // The product of the first two operands of a `Mul`, an `Fma` or a `Dot`.
  Found weighted_product(const Op& op, const std::vector<Value>& masks) {
    if (runs(op.lhs()) == runs(op.rhs())) return std::nullopt;
    const int side = runs(op.lhs()) ? 0 : 1;
    if (!op.is<ir::Dot>()) return weight(op.operands[side], masks);
    const Found axis = weight(op.operands[side], {});
    const bool is_plain = op.as<ir::Dot>()->form == ir::Dot::Form::Plain && defs_.type_of(op.result()).rank() == 2;
    return is_plain && axis && axis->value_or(side) == side ? axis : std::nullopt;
  }

  Found weight(Value value, std::vector<Value> masks) {
    const Op* op = defs_.definition(value);
    if (op == nullptr || ++steps_ > kMostSteps) return std::nullopt;
    if (is_view(*op)) return through(*op, weight(op->source(), {}));
    if (reduces_by(*op, Add)) {
      const Found axis = weight(op->source(), {});
      const int gone = ir::FoldOp(*op).axis();
      if (!axis || *axis == gone) return std::nullopt;
      return *axis > gone ? RowAxis(**axis - 1) : *axis;
    }
    if (op->is<ir::Dot>() || op->applies(Fma)) {
      const Found axis = weighted_product(*op, masks);
      return is_zero(op->operands[2]) ? axis : agreed(axis, weight(op->operands[2], masks));
    }
    if (op->applies(Mul)) return weighted_product(*op, masks);
    if (op->applies(Add) || op->applies(Sub)) return agreed(weight(op->lhs(), masks), weight(op->rhs(), masks));
    if (op->applies(Convert) && is_float(defs_.type_of(value).dtype)) return weight(op->source(), masks);
    if (op->applies(Select)) {
      const ir::SelectOp select(*op);
      masks.push_back(select.condition());
      return !runs(select.condition()) && is_zero(select.if_false()) ? weight(select.if_true(), masks) : std::nullopt;
    }
    const std::optional<Exponential> power = exponential(*op);
    return power && !runs(power->x) && is_bounded(*power, masks) ? Found(power->axis) : std::nullopt;
  }

  // `sum` shrunk, plus weights.
  Found rescaled(Value value, Value sum) {
    const Op* op = defs_.definition(value);
    if (op == nullptr || ++steps_ > kMostSteps) return std::nullopt;
    if ((op->applies(Mul) || op->applies(Fma)) && (op->lhs() == sum || op->rhs() == sum)) {
      const Found axis = shrinks(op->lhs() == sum ? op->rhs() : op->lhs());
      return op->applies(Mul) ? axis : agreed(axis, weight(op->operands[2], {}));
    }
    if (op->is<ir::Dot>() || op->applies(Fma)) return agreed(rescaled(op->operands[2], sum), weighted_product(*op, {}));
    if (!op->applies(Add)) return std::nullopt;
    if (const Found axis = rescaled(op->lhs(), sum)) return agreed(axis, weight(op->rhs(), {}));
    return agreed(rescaled(op->rhs(), sum), weight(op->lhs(), {}));
  }

  const ir::UseDef& defs_;
  ir::LoopOp<const Op> loop_;
  std::unordered_set<Value> running_;
  Value top_{};
  Value higher_{};
  Value own_{};  // the trip's own maximum
  OnlineSoftmax found_;
  std::vector<Rate> rates_;
  int steps_ = 0;
};

}  // namespace

std::optional<OnlineSoftmax> online_softmax_of(const ir::UseDef& defs, const Op& loop) {
  for (std::size_t i = 0; i < loop.results.size(); ++i) {
    if (defs.defined_by(ir::LoopOp(loop).next(i), Max) == nullptr) continue;
    if (std::optional<OnlineSoftmax> found = Prover(defs, loop).run(i)) return found;
  }
  return std::nullopt;
}

}  // namespace kiln
