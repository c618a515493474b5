// The rules of branches and loops. A value from outside gets its cotangent as a result of the new branch or loop.

#include <array>
#include <numeric>
#include <utility>

#include "compiler/analysis/reductions.h"
#include "compiler/gradient/reverse/adjoint.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Cotangents = std::vector<std::optional<Cotangent>>;

Cotangents take_all(Adjoint& a, std::span<const Value> values) {
  Cotangents taken;
  for (const Value value : values) taken.push_back(a.take(value));
  return taken;
}

void add_all(Adjoint& a, std::span<const Value> values, const Cotangents& cotangents) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (cotangents[i]) a.add(values[i], *cotangents[i]);
  }
}

Values active_free_values(const Adjoint& a, const Op& op) {
  Values values = free_values(op);
  std::erase_if(values, [&](Value value) { return !a.wants(value); });
  return values;
}

// Of two cotangents of which either may be the one: `known` keeps the masks that both have.
void keep_shared_masks(std::optional<Cotangent>& known, const Cotangent& other) {
  if (!known) known = other;
  std::erase_if(known->masks, [&](const Mask& mask) { return !other.has_mask(mask.holds); });
}

Cotangent leaving_region(Emitter& e, const Cotangent& g) {
  return without_masks(e, g, [&](Value holds) { return e.is_in_open_region(holds); });
}

// The result of a branch, whose sides gave those cotangents.
Cotangent from_either_side(Emitter& e, Value result, Value condition, const Cotangents& sides) {
  Cotangent g{result};
  for (const int side : {0, 1}) {
    const std::optional<Cotangent>& other = sides[1 - side];
    const Value is_other = side == 0 ? e.apply(Not, {condition}) : condition;
    if (!sides[side]) g = only_where(e, g, is_other);
    for (const Mask& mask : sides[side] ? sides[side]->masks : std::vector<Mask>()) {
      if (!other || other->has_mask(mask.holds)) {
        g = only_where(e, g, mask.holds);
      } else if (!mask.is_applied) {
        g = only_where(e, g, e.apply(Or, {mask.holds, is_other}));
      }
    }
  }
  return g;
}

// A carried value that only accumulates has the same cotangent in every trip. The others are *recurrent*: the adjoint
// carries theirs, with the masks that hold in all trips.
class LoopAdjoint {
 public:
  LoopAdjoint(Adjoint& a, const Op& loop)
      : a_(a),
        e_(a.e),
        loop_(loop),
        history_(a.histories.at(&loop)),
        outer_(active_free_values(a, loop)),
        given_(take_all(a, loop.results)) {
    for (std::size_t i = 0; i < given_.size(); ++i) {
      if (a.wants(loop_.carried(i)) && !only_accumulates(i)) recurrent_.push_back(i);
    }
  }

  void run() {
    const Cotangents earlier = take_all(a_, outer_);
    settle_masks();
    std::erase_if(recurrent_, [&](std::size_t i) { return !assumed_[i]; });
    Values inits;
    for (const std::size_t i : recurrent_) inits.push_back(as_assumed(i, given_[i]));
    for (const Value value : outer_) inits.push_back(e_.zeros(a_.cotangent_type(value)));

    Cotangents totals(outer_.size());
    const bool in_any_order = recurrent_.empty() && !a_.memory.orders_trips(loop_.op);
    const Values results = history_.walk_back(inits, in_any_order, [&](Value trip, Values carried) {
      const Cotangents before = reverse_trip(trip, carried);
      for (std::size_t k = 0; k < recurrent_.size(); ++k) carried[k] = as_assumed(recurrent_[k], before[recurrent_[k]]);
      totals = take_all(a_, outer_);
      for (std::size_t k = 0; k < outer_.size(); ++k) {
        if (!totals[k]) continue;
        totals[k] = without_masks(e_, *totals[k], [&](Value holds) { return is_local(holds); });
        carried[recurrent_.size() + k] = e_.add(carried[recurrent_.size() + k], totals[k]->value);
      }
      return carried;
    });

    for (std::size_t k = 0; k < recurrent_.size(); ++k)
      given_[recurrent_[k]] = with_value(*assumed_[recurrent_[k]], results[k]);
    for (std::size_t k = 0; k < outer_.size(); ++k) {
      if (totals[k]) totals[k]->value = results[recurrent_.size() + k];
    }
    add_all(a_, outer_, earlier);
    add_all(a_, outer_, totals);
    add_all(a_, loop_.inits(), given_);
  }

 private:
  bool only_accumulates(std::size_t i) const {
    std::vector<std::size_t> others(given_.size());
    std::iota(others.begin(), others.end(), 0);
    std::erase(others, i);
    const std::optional<std::vector<ScalarOp>> operations = reductions_of(a_.old, loop_.op, others);
    return operations && (*operations)[i] == Add;
  }

  bool is_local(Value holds) const { return e_.depth_of(holds) > depth_; }

  // Gives the cotangents of the values with which the trip began. `carried` starts with the recurrent ones of its end.
  Cotangents reverse_trip(Value trip, const Values& carried) {
    Values arguments = history_.carried_into(trip);
    arguments.insert(arguments.begin(), trip);
    const Region& body = loop_.op.body();
    a_.copy_for(Adjoint::Purpose::Record, body, arguments);
    Cotangents after = given_;
    for (std::size_t k = 0; k < recurrent_.size(); ++k) {
      if (const auto& assumed = assumed_[recurrent_[k]]) after[recurrent_[k]] = with_value(*assumed, carried[k]);
    }
    add_all(a_, body.yields, after);
    a_.reverse(body);
    return take_all(a_, std::span(body.parameters).subspan(1));
  }

  // Derives a trip, and throws it away, until it gives back every mask that it was assumed to get.
  void settle_masks() {
    assumed_ = given_;
    std::vector<ir::Type> types = {{DType::I64, {}}};
    for (const std::size_t i : recurrent_) types.push_back(a_.cotangent_type(loop_.init(i)));
    for (bool is_settled = recurrent_.empty(); !is_settled;) {
      is_settled = true;
      e_.region(types, [&](const Values& parameters) {
        const Cotangents before = reverse_trip(parameters[0], {parameters.begin() + 1, parameters.end()});
        take_all(a_, outer_);
        for (const std::size_t i : recurrent_) {
          if (!before[i]) continue;
          const std::optional<Cotangent> was = assumed_[i];
          keep_shared_masks(assumed_[i], leaving_region(e_, *before[i]));
          is_settled &= was && was->masks.size() == assumed_[i]->masks.size();
        }
        return Values();
      });
    }
  }

  Value as_assumed(std::size_t i, const std::optional<Cotangent>& g) {
    if (!g) return e_.zeros(a_.cotangent_type(loop_.init(i)));
    return without_masks(e_, *g, [&](Value holds) { return !assumed_[i]->has_mask(holds); }).value;
  }

  Adjoint& a_;
  Emitter& e_;
  ir::LoopOp<const Op> loop_;
  const History history_;
  std::size_t depth_ = e_.depth();
  Values outer_;
  Cotangents given_;  // of the results
  std::vector<std::size_t> recurrent_;
  Cotangents assumed_;  // Only their masks count.
};

}  // namespace

void record_loop(Adjoint& a, const Op& loop) {
  History history(a, loop);
  a.histories.erase(&loop);
  a.histories.emplace(&loop, std::move(history));
}

void reverse_loop(Adjoint& a, const Op& loop) {
  if (a.activity.has_active_result(loop) || a.memory.has_active_access(loop)) LoopAdjoint(a, loop).run();
}

void reverse_branch(Adjoint& a, const Op& branch) {
  if (!a.activity.has_active_result(branch) && !a.memory.has_active_access(branch)) return;
  Emitter& e = a.e;
  const Value condition = a[ir::IfOp(branch).condition()];
  const Values outer = active_free_values(a, branch);
  const Cotangents given = take_all(a, branch.results);
  const Cotangents earlier = take_all(a, outer);
  std::array<Cotangents, 2> found;
  const Values results = e.branch(condition, [&](bool is_taken) {
    const Region& side = branch.regions[is_taken ? 0 : 1];
    a.copy_for(Adjoint::Purpose::Record, side, {});
    add_all(a, side.yields, given);
    a.reverse(side);
    Values yields;
    for (std::optional<Cotangent>& g : found[is_taken ? 0 : 1] = take_all(a, outer)) {
      if (g) g = leaving_region(e, *g);
      yields.push_back(g ? g->value : e.zeros(a.cotangent_type(outer[yields.size()])));
    }
    return yields;
  });
  add_all(a, outer, earlier);
  for (std::size_t k = 0; k < outer.size(); ++k) {
    if (found[0][k] || found[1][k])
      a.add(outer[k], from_either_side(e, results[k], condition, {found[0][k], found[1][k]}));
  }
}

}  // namespace kiln::gradient
