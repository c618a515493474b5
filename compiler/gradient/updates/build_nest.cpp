#include <utility>

#include "compiler/gradient/analysis/trip_counts.h"
#include "compiler/gradient/updates/nest.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Kind = ir::Subscript::Kind;

class NestBuilder {
 public:
  NestBuilder(Copier& copier, const Places& places, const Nest& nest, const LoadSaved& load_saved)
      : copier_(copier), e_(copier.e), places_(places), nest_(nest), load_saved_(load_saved) {}

  void build() {
    e_.position = places_.defs.parent(*nest_.updates[0])->position;
    if (nest_.retiling) {
      const auto width = [&](const Index& index) {
        return static_cast<int>(*places_.defs.literal(tile_count(places_, index)->rhs()));
      };
      const Nest::Retiling& plan = *nest_.retiling;
      // With two products in a trip, half the depth keeps the bytes that it loads.
      const int depth = width(plan.owner);
      const bool is_halved = plan.is_doubled && plan.cotangents.size() > 1 && depth % 64 == 0;
      widths_ = {{plan.owner.value, width(plan.summed) * (plan.is_doubled ? 2 : 1)},
                 {plan.summed.value, depth / (is_halved ? 2 : 1)}};
    }
    Values counts;
    for (const Owner& owner : nest_.owners) counts.push_back(owner_count(owner));
    pending_ = {nest_.slice.begin(), nest_.slice.end()};
    unloaded_ = nest_.saved;
    e_.parallel(counts, [&](const Values& indices) {
      IndexSet bound = 0;
      for (std::size_t i = 0; i < indices.size(); ++i) {
        const Owner& owner = nest_.owners[i];
        copier_.bind(owner.division != nullptr ? owner.division->result() : owner.index.value, indices[i]);
        if (owner.division != nullptr) pending_.erase(owner.division);
        if (owner.division == nullptr) bound |= owner.index.bit;
        if (!places_.is_on_host(owner.index.count)) unchecked_.push_back(owner.index);
      }
      build_loops(nest_.summed, bound);
    });
  }

 private:
  Value new_count(const Index& index) {
    if (!widths_.contains(index.value)) return copier_[index.count];
    return e_.apply(CeilDiv, copier_[tile_count(places_, index)->lhs()], widths_.at(index.value));
  }

  Value owner_count(const Owner& owner) {
    if (owner.division == nullptr)
      return places_.is_on_host(owner.index.count) ? new_count(owner.index) : *count_by_extents(owner);
    const Value divisor = copier_[owner.division->rhs()];
    const Value is_valid =
        e_.apply(Or, {e_.apply(Lt, {e_.integer(0), divisor}), e_.apply(Eq, copier_[owner.index.count], 0)});
    const std::string line = std::to_string(owner.division->position.line);
    e_.emit(ir::Require{"line " + line + " divides an index by less than 1"}, {is_valid}, {});
    // A count that visibly covers the tensor spares clearing it.
    return count_by_extents(owner).value_or(e_.apply(CeilDiv, {copier_[owner.index.count], e_.apply(Max, divisor, 1)}));
  }

  // Enough for every stretch that lies inside a tensor.
  std::optional<Value> count_by_extents(const Owner& owner) {
    Value most = e_.integer(0);
    for (const Op* update : nest_.updates) {
      const Owner& own = *std::ranges::find_if(places_.owners(*update), [&](const Owner& one) {
        return one.index.value == owner.index.value && one.division == owner.division;
      });
      if (!has_fixed_stretches(own)) return std::nullopt;
      const Value extent = e_.kernel.tensors[update->access()->tensor].extents[own.axis];
      const Value count = e_.apply(CeilDiv, e_.apply(Sub, extent, *own.base.constant()), *own.stride.constant());
      most = e_.apply(Max, e_.is_all(most, 0) ? Values{count, most} : Values{most, count});
    }
    return most;
  }

  // Copies what those values need and is not there yet.
  void need(const Values& values) {
    const auto step_at = [&](Value value) {
      if (unloaded_.erase(value) != 0) copier_.bind(value, load_saved_(value, widths_));
      return !nest_.saved.contains(value) && pending_.contains(places_.defs.definition(value)) ? Step::Follow
                                                                                               : Step::Stop;
    };
    const std::vector<const Op*> slice = *slice_of(places_.defs, values, step_at);
    for (const Op* op : slice) {
      pending_.erase(op);
      copy_in_nest(*op);
    }
  }

  // As the product's shapes may have changed, they come from its operands.
  void copy_in_nest(const Op& op) {
    e_.position = op.position;
    if (widths_.empty() || !(op.is<ir::Load>() || op.is<ir::Dot>())) return copier_.Copier::copy(op);
    if (op.is<ir::Load>()) return copier_.bind(op.result(), e_.load(op.access()->tensor, retiled(op)));
    const ir::DotOp dot(op);
    copier_.bind(op.result(), e_.add(copier_[dot.accumulator()],
                                     e_.dot(copier_[dot.a()], copier_[dot.b()], op.as<ir::Dot>()->tf32)));
  }

  Place retiled(const Op& access) {
    Place place = copier_.place_of(access);
    for (std::size_t i = 0; i < place.axes.size(); ++i) {
      const Op* start = places_.defs.defined_by(ir::AccessOp(access).index(access.access()->subscripts[i]), Mul);
      if (start == nullptr || !widths_.contains(start->lhs())) continue;
      place.shape[place.axes[i].tile_axis] = widths_.at(start->lhs());
      place.axes[i].index = e_.apply(Mul, copier_[start->lhs()], widths_.at(start->lhs()));
    }
    return place;
  }

  // Whatever depends only on the indices that are `bound` stays outside the loops that are left.
  void hoist(IndexSet bound) {
    Values ready;
    for (const Op* op : nest_.slice) {
      const auto is_ready = [&](Value value) {
        if (nest_.saved.contains(value))
          return (set_of(places_.indices_inside(*places_.defs.owner(value))) & ~bound) == 0;
        return pending_.contains(places_.defs.definition(value))
                   ? std::ranges::count(ready, value) != 0
                   : places_.defs.definition(value) != nullptr || (places_.indices_in(value) & ~bound) == 0;
      };
      if (pending_.contains(op) && std::ranges::all_of(free_values(*op), is_ready))
        ready.insert(ready.end(), op->results.begin(), op->results.end());
    }
    need(ready);
  }

  // Where the trips of an owner's loop depended on this index, as in causal attention, the new loop starts later.
  Value first_trip(const Index& index, IndexSet bound) {
    Value first = e_.integer(0);
    std::erase_if(unchecked_, [&](const Index& owner) {
      if ((places_.indices_in(owner.count) & ~bound) != index.bit || places_.is_data(owner.count)) return false;
      const std::optional<Value> least = first_index_above(copier_, places_, owner.count, index, copier_[owner.value]);
      if (least) first = e_.apply(Max, {*least, first});
      return least.has_value();
    });
    return first;
  }

  void build_loops(std::span<const Index> summed, IndexSet bound) {
    if (summed.empty()) return build_guards(guards_of(places_, *nest_.updates[0]));
    hoist(bound);
    const Index& index = summed[0];
    need({index.count});
    Value first = first_trip(index, bound);
    Value end = new_count(index);
    for (const Owner& owner : nest_.owners) {
      if (owner.division == nullptr || owner.index.value != index.value) continue;
      const Value start = e_.apply(Mul, {copier_[owner.division->result()], copier_[owner.division->rhs()]});
      first = e_.apply(Max, {start, first});
      end = e_.apply(Min, {e_.apply(Add, {start, copier_[owner.division->rhs()]}), end});
    }
    // Loops over plain ranges become one, which can be pipelined and split.
    const auto is_plain = [&](const Index& one) {
      const auto is_it = [&](const Owner& owner) { return owner.index.value == one.value; };
      return (one.bit & nest_.kept_inside) == 0 && places_.is_on_host(one.count) && unchecked_.empty() &&
             std::ranges::none_of(nest_.owners, is_it);
    };
    const std::size_t joined =
        e_.is_all(first, 0) && is_plain(index) ? std::ranges::find_if_not(summed, is_plain) - summed.begin() : 1;
    for (const Index& inner : summed.subspan(1, joined - 1)) end = e_.apply(Mul, {end, new_count(inner)});
    e_.loop(e_.is_all(first, 0) ? end : e_.apply(Max, e_.apply(Sub, {end, first}), 0), {},
            [&](Value trip, const Values&) {
              for (std::size_t i = joined; i-- > 1;) {
                copier_.bind(summed[i].value, e_.apply(Mod, {trip, new_count(summed[i])}));
                trip = e_.apply(Div, {trip, new_count(summed[i])});
              }
              copier_.bind(index.value, e_.apply(Add, {first, trip}));
              build_loops(summed.subspan(joined),
                          bound | set_of({summed.begin(), summed.begin() + static_cast<std::ptrdiff_t>(joined)}));
              return Values();
            });
  }

  void build_guards(std::span<const std::pair<Value, bool>> guards) {
    const auto under = [&](Value condition, bool side, std::span<const std::pair<Value, bool>> rest) {
      e_.branch(condition, [&](bool is_taken) {
        if (is_taken == side) build_guards(rest);
        return Values();
      });
    };
    if (!unchecked_.empty()) {
      const Index owner = unchecked_.back();
      unchecked_.pop_back();
      need({owner.count});
      under(e_.apply(Lt, {copier_[owner.value], copier_[owner.count]}), true, guards);
    } else if (!guards.empty()) {
      need({guards[0].first});
      under(copier_[guards[0].first], guards[0].second, guards.subspan(1));
    } else {
      for (const Op* update : nest_.updates) need(update->operands);
      for (const Op* update : nest_.updates) build_update(*update);
    }
  }

  // On a product's operand if it can, so that the loop still accumulates in place.
  Value masked(Value value, Value mask, int axis) {
    const Op* product = e_.made_by<ir::Dot>(value);
    if (product == nullptr) return e_.is_all(value, 0) ? value : e_.masked(value, mask);
    Values operands = product->operands;
    Value& side = operands[axis == e_.type_of(value).rank() - 1 ? 1 : 0];
    side = e_.masked(side, mask);
    operands[2] = masked(operands[2], mask, axis);
    return e_.make(product->kind, operands, e_.type_of(value));
  }

  // A span's limit that moves with the loops becomes a mask, so that the place stays where it is.
  void build_update(const Op& update) {
    e_.position = update.position;
    const int tensor = update.access()->tensor;
    Place place = retiled(update);
    Value value = copier_[ir::AccessOp(update).value()];
    for (std::size_t i = 0; i < place.axes.size(); ++i) {
      Place::Axis& axis = place.axes[i];
      if (axis.kind != Kind::Span) continue;
      const IndexRange range = *places_.bounds.range(update, static_cast<int>(i));
      if (are_equal(range.ends[0], range.ends[1])) axis.limit = e_.kernel.tensors[tensor].extents[i];
      if (e_.depth_of(axis.limit) <= std::max<std::size_t>(e_.depth_of(axis.index), 1)) continue;
      const Value count = e_.apply(Max, e_.apply(Sub, {axis.limit, axis.index}), 0);
      value = masked(value, e_.positions_below(place.shape, axis.tile_axis, count), axis.tile_axis);
      axis.limit = e_.kernel.tensors[tensor].extents[i];
    }
    e_.update(tensor, place, value);
  }

  Copier& copier_;
  Emitter& e_;
  const Places& places_;
  const Nest& nest_;
  const LoadSaved& load_saved_;

  Widths widths_;                 // of the indices that it retiles
  std::set<const Op*> pending_;   // of its slice
  std::set<Value> unloaded_;      // of what it takes from tables
  std::vector<Index> unchecked_;  // owners that may be past the count of their old loop
};

}  // namespace

void build_nest(Copier& copier, const Places& places, const Nest& nest, const LoadSaved& load_saved) {
  NestBuilder(copier, places, nest, load_saved).build();
}

}  // namespace kiln::gradient
