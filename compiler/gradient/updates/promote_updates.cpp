// Register promotion: an update of the same place in every trip becomes a carried sum, and one update after the loop.

#include <map>

#include "compiler/gradient/analysis/places.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

class Promoter : public Copier {
 public:
  explicit Promoter(const Derivation& derivation) : Copier(derivation.kernel), derivation_(derivation), places_(old) {}

  void copy(const Op& op) override {
    if (const auto sum = running_.find(&op); sum != running_.end()) {
      sum->second = e.add(sum->second, (*this)[term_of(op)]);
      return;
    }
    if (!op.is<ir::For>() && !op.is<ir::If>()) return Copier::copy(op);
    e.position = op.position;
    std::vector<const Op*> inside = derivation_.updates_in(op);
    std::vector<const Op*> started;
    for (const Op* update : inside) {
      if (running_.contains(update) || !op.is<ir::For>() || !stays_in_place(*update, op) || awaits_interchange(*update))
        continue;
      running_[update] = e.zeros(old.type_of(term_of(*update)));
      started.push_back(update);
    }
    std::erase_if(inside, [&](const Op* update) { return !running_.contains(update); });
    copy_with_sums(op, inside);
    for (const Op* update : started) {
      const Place place = place_of(*update);
      e.update(update->access()->tensor, place, e.reshape(running_.extract(update).mapped(), place.shape));
    }
  }

 private:
  // A product accumulates in its own shape.
  Value term_of(const Op& update) const {
    const Op* reshape = defs_.defined_by<ir::Reshape>(ir::AccessOp(update).value());
    return reshape != nullptr && defs_.defined_by<ir::Dot>(reshape->source()) != nullptr ? reshape->source()
                                                                                         : ir::AccessOp(update).value();
  }

  // A product that iterations share gets new loops, which need it as it is unless it could leave all of its old ones.
  bool awaits_interchange(const Op& update) const {
    const auto is_in_loop = [&](Value operand) {
      return defs_.owner(operand) != nullptr && defs_.owner(operand)->is<ir::For>();
    };
    return defs_.defined_by<ir::Dot>(term_of(update)) != nullptr && !derivation_.updated_by(update)->is_partial &&
           std::ranges::any_of(ir::AccessOp(update).place(), is_in_loop) && !has_gather(update) &&
           !places_.is_owned(update);
  }

  bool stays_in_place(const Op& update, const Op& loop) const {
    const auto reads_sums = [&](const Op& op) {
      return op.access() != nullptr && op.access()->tensor == update.access()->tensor && !op.results.empty();
    };
    const auto is_inside = [&](Value operand) { return defs_.is_inside(operand, loop); };
    return std::ranges::none_of(ir::AccessOp(update).place(), is_inside) && !ir::holds(loop, reads_sums);
  }

  // The sums of the `updates` go in front of the op's own results.
  void copy_with_sums(const Op& op, const std::vector<const Op*>& updates) {
    const auto with_sums = [&](const Values& own) {
      Values values;
      for (const Op* update : updates) values.push_back(running_.at(update));
      values.insert(values.end(), own.begin(), own.end());
      return values;
    };
    const auto without_sums = [&](const Values& values) {
      for (std::size_t i = 0; i < updates.size(); ++i) running_[updates[i]] = values[i];
      return Values(values.begin() + std::ssize(updates), values.end());
    };
    if (op.is<ir::If>()) {
      const Values before = with_sums({});
      const auto side = [&](bool is_taken) {
        return with_sums(copy_region(op.regions[is_taken ? 0 : 1], without_sums(before)));
      };
      return bind(op.results, without_sums(e.branch((*this)[ir::IfOp(op).condition()], side)));
    }
    const auto trip = [&](Value index, const Values& carried) {
      Values arguments = without_sums(carried);
      arguments.insert(arguments.begin(), index);
      return with_sums(copy_region(op.body(), arguments));
    };
    const ir::LoopOp loop(op);
    bind(op.results,
         without_sums(e.loop((*this)[loop.count()], with_sums(all(loop.inits())), trip, *op.as<ir::For>())));
  }

  const Derivation& derivation_;
  Places places_;
  const ir::UseDef& defs_ = places_.defs;
  std::map<const Op*, Value> running_;  // by update
};

}  // namespace

void promote_updates(Derivation& derivation) { derivation.replace(Promoter(derivation).run()); }

}  // namespace kiln::gradient
