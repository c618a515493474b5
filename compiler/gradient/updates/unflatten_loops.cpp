// A loop whose index is only taken apart is a nest in disguise, as that of a convolution over its taps and channels is.
// Each digit gets a loop again, so that it can own an update or be summed over by itself:
//
//     for i in 0..3 n { dw[i % 3, i / 3] += ... }    =>    for c in 0..n { for k in 0..3 { dw[k, c] += ... } }

#include <map>

#include "compiler/analysis/idioms.h"
#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

class Unflattener : public Copier {
 public:
  explicit Unflattener(const Derivation& derivation) : Copier(derivation.kernel), defs_(old) {
    ir::walk(old.body, [&](const Op& op) {
      if (op.is<ir::For>() && op.results.empty() && !derivation.updates_in(op).empty()) plan(op);
    });
  }

  bool has_work() const { return !splits_.empty(); }

  void copy(const Op& op) override {
    if (digits_.contains(&op)) return bind(op.result(), digits_.at(&op));
    if (!splits_.contains(&op)) return Copier::copy(op);
    e.position = op.position;
    const Split& split = splits_.at(&op);
    const Value count = e.apply(Mul, split.size ? (*this)[*split.size] : e.integer(1), split.factor / split.radix);
    e.loop(e.apply(Max, count, 0), {}, [&](Value high, const Values&) {
      return e.loop(e.integer(split.radix), {}, [&](Value low, const Values&) {
        for (const Op* user : defs_.users(ir::LoopOp(op).index()))
          digits_[user] = user->applies(Mod) ? low : e.apply(Div, high, divisor_of(*user) / split.radix);
        return copy_region(op.body(), {high});
      });
    });
  }

 private:
  // The count is `size * factor`.
  struct Split {
    std::optional<Value> size;
    std::int64_t factor = 0;
    std::int64_t radix = 0;
  };

  std::int64_t divisor_of(const Op& op) const {
    return op.applies(Div) || op.applies(Mod) ? static_cast<std::int64_t>(defs_.literal(op.rhs()).value_or(0)) : 0;
  }

  void plan(const Op& loop) {
    const std::span<const Op* const> users = defs_.users(ir::LoopOp(loop).index());
    const auto remainder = std::ranges::find_if(users, [](const Op* user) { return user->applies(Mod); });
    if (remainder == users.end()) return;
    const Value count = without_clamp(defs_, ir::LoopOp(loop).count());
    const Op* product = defs_.defined_by(count, Mul);
    const Split split{product != nullptr ? std::optional(product->lhs()) : std::nullopt,
                      static_cast<std::int64_t>(defs_.literal(product != nullptr ? product->rhs() : count).value_or(0)),
                      divisor_of(**remainder)};
    const auto is_digit = [&](const Op* user) {
      return user->applies(Mod) ? divisor_of(*user) == split.radix
                                : divisor_of(*user) > 0 && divisor_of(*user) % split.radix == 0;
    };
    if (split.radix > 1 && split.factor > 0 && split.factor % split.radix == 0 && std::ranges::all_of(users, is_digit))
      splits_[&loop] = split;
  }

  ir::UseDef defs_;
  std::map<const Op*, Split> splits_;  // by loop
  std::map<const Op*, Value> digits_;  // by use of such a loop's index
};

}  // namespace

void unflatten_loops(Derivation& derivation) {
  Unflattener unflattener(derivation);
  if (!unflattener.has_work()) return;
  derivation.replace(unflattener.run());
  unflatten_loops(derivation);
}

}  // namespace kiln::gradient
