// Loop interchange: updates that iterations share get a `parallel` of their own, over the indices that own their
// places, with the other indices as loops inside it. So the adjoint of a GEMM becomes two GEMMs:
//
//     parallel m, n {                          parallel m, n { T[m, n] = g }
//       g = ...                                parallel m, k { for n { dA[m, k] += dot(T[m, n], B[k, n]^T) } }
//       for k { dA[m, k] += ...        =>      parallel k, n { for m { dB[k, n] += dot(A[m, k]^T, T[m, n]) } }
//               dB[k, n] += ... }
//     }
//
// Where nothing else depends on the tiling, the two indices that change places also swap the extents of their tiles, so
// each new product has the shape that was chosen for the old one. nest.cpp decides, and this file builds.

#include <utility>

#include "compiler/gradient/nest.h"
#include "compiler/gradient/passes.h"
#include "compiler/gradient/sharing.h"
#include "compiler/gradient/trip_counts.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Kind = ir::Subscript::Kind;

class Interchanger : public Copier {
 public:
  explicit Interchanger(const Derivation& derivation)
      : Copier(derivation.kernel), derivation_(derivation), places_(old) {}

  void copy(const Op& op) override {
    if (op.is<ir::Parallel>()) return copy_parallel(op);
    if (moved_.contains(&op)) return;
    Copier::copy(op);
    for (const Value result : op.results) {
      if (tables_.contains(result)) e.store(tables_.at(result).tensor, place_in_table(result), (*this)[result]);
    }
  }

 private:
  // A labelled axis is as long as its whole range, so that it can be read in other tiles.
  struct Table {
    int tensor = 0;
    Labels labels;
  };

  std::vector<Nest> plan(const Op& parallel) const {
    const std::map<const Op*, Sharing> sharing = sharing_in(derivation_, places_, parallel);
    std::vector<Nest> nests;
    for (const Op* update : derivation_.updates_in(parallel)) {
      std::optional<Nest> own = sharing.at(update) == Sharing::Shared ? plan_nest(places_, {update}) : std::nullopt;
      if (!own) continue;
      const auto joins = [&](Nest& nest) {
        const auto is_same = [](const Owner& a, const Owner& b) {
          return a.index.value == b.index.value && a.division == b.division;
        };
        const auto conflicts = [&](const Op* other) {
          return other->access()->tensor == update->access()->tensor && !places_.have_same_owners(*other, *update);
        };
        if (places_.defs.parent(*update) != places_.defs.parent(*nest.updates[0]) ||
            guards_of(places_, *update) != guards_of(places_, *nest.updates[0]) ||
            !std::ranges::is_permutation(nest.owners, own->owners, is_same) ||
            std::ranges::any_of(nest.updates, conflicts)) {
          return false;
        }
        std::vector<const Op*> updates = nest.updates;
        updates.push_back(update);
        const std::optional<Nest> joined = plan_nest(places_, updates);
        if (joined) nest = *joined;
        return joined.has_value();
      };
      if (std::ranges::none_of(nests, joins)) nests.push_back(std::move(*own));
    }
    return nests;
  }

  void copy_parallel(const Op& parallel) {
    std::vector<Nest> nests = plan(parallel);
    parallel_ = &parallel;
    tables_.clear();
    for (Nest& nest : nests) {
      moved_.insert(nest.updates.begin(), nest.updates.end());
      for (const Value value : nest.saved) tables_.try_emplace(value);
      if (nest.retiling && !add_labels(nest.retiling->saved)) nest.retiling.reset();
    }
    for (auto& [value, table] : tables_) add_table(value, table);
    Copier::copy(parallel);
    for (const Nest& nest : nests) build(nest);
  }

  // Unless an axis would get two indices, or an index two axes.
  bool add_labels(const std::map<Value, Labels>& wanted) {
    for (const auto& [value, labels] : wanted) {
      for (const auto& label : labels) {
        const auto clashes = [&](const auto& known) {
          return (known.first == label.first) != (known.second == label.second);
        };
        if (std::ranges::any_of(tables_.at(value).labels, clashes)) return false;
        tables_.at(value).labels.insert(label);
      }
    }
    return true;
  }

  Value count_of(Value index) const {
    const Values& indices = parallel_->body().parameters;
    return (*this)[parallel_->operands[std::ranges::find(indices, index) - indices.begin()]];
  }

  // The indices that number a table's rows, and their counts.
  std::pair<Values, Values> rows_of(const Table& table) const {
    std::pair<Values, Values> rows;
    for (const Value index : parallel_->body().parameters) {
      if (std::ranges::any_of(table.labels, [&](const auto& label) { return label.second == index; })) continue;
      rows.first.push_back((*this)[index]);
      rows.second.push_back(count_of(index));
    }
    return rows;
  }

  void add_table(Value value, Table& table) {
    const ir::Type& type = old.type_of(value);
    table.tensor = e.add_table("saved", {e.product(rows_of(table).second)}, type);
    for (const auto& [axis, index] : table.labels)
      e.kernel.tensors[table.tensor].extents[axis + 1] = e.apply(Mul, count_of(index), type.shape[axis]);
  }

  Place place_in_table(Value value) {
    const Table& table = tables_.at(value);
    const auto [indices, counts] = rows_of(table);
    Place place = e.place_in_table({e.flatten(indices, counts)}, old.type_of(value).shape);
    for (const auto& [axis, index] : table.labels) {
      if (widths_.contains(index)) place.shape[axis] = widths_.at(index);
      place.axes[axis + 1].index = e.apply(Mul, (*this)[index], place.shape[axis]);
      place.axes[axis + 1].limit = e.kernel.tensors[table.tensor].extents[axis + 1];
    }
    return place;
  }

  // ---- One nest ----

  Value new_count(const Index& index) {
    if (!widths_.contains(index.value)) return (*this)[index.count];
    return e.apply(CeilDiv, (*this)[tile_count(places_, index)->lhs()], widths_.at(index.value));
  }

  Value owner_count(const Owner& owner) {
    if (owner.division != nullptr) {
      const Value divisor = (*this)[owner.division->rhs()];
      const Value is_valid =
          e.apply(Or, {e.apply(Lt, {e.integer(0), divisor}), e.apply(Eq, (*this)[owner.index.count], 0)});
      const std::string line = std::to_string(owner.division->position.line);
      e.emit(ir::Require{"line " + line + " divides an index by less than 1"}, {is_valid}, {});
      return e.apply(CeilDiv, {(*this)[owner.index.count], e.apply(Max, divisor, 1)});
    }
    if (places_.is_on_host(owner.index.count)) return new_count(owner.index);
    Value most = e.integer(0);
    for (const Op* update : nest_->updates) {
      const std::vector<Owner>& owners = places_.owners(*update);
      const Owner& own =
          *std::ranges::find_if(owners, [&](const Owner& one) { return one.index.value == owner.index.value; });
      const Value extent = e.kernel.tensors[update->access()->tensor].extents[own.axis];
      const Value count = e.apply(CeilDiv, e.apply(Sub, extent, *own.base.constant()), *own.stride.constant());
      most = e.apply(Max, e.is_all(most, 0) ? Values{count, most} : Values{most, count});
    }
    return most;
  }

  void build(const Nest& nest) {
    nest_ = &nest;
    e.position = places_.defs.parent(*nest.updates[0])->position;
    if (nest.retiling) {
      const auto width = [&](const Index& index) {
        return static_cast<int>(*places_.defs.literal(tile_count(places_, index)->rhs()));
      };
      widths_ = {{nest.retiling->owner.value, width(nest.retiling->summed)},
                 {nest.retiling->summed.value, width(nest.retiling->owner)}};
    }
    Values counts;
    for (const Owner& owner : nest.owners) counts.push_back(owner_count(owner));
    pending_ = {nest.slice.begin(), nest.slice.end()};
    unloaded_ = nest.saved;
    e.parallel(counts, [&](const Values& indices) {
      IndexSet bound = 0;
      for (std::size_t i = 0; i < indices.size(); ++i) {
        const Owner& owner = nest.owners[i];
        bind(owner.division != nullptr ? owner.division->result() : owner.index.value, indices[i]);
        if (owner.division != nullptr) pending_.erase(owner.division);
        if (owner.division == nullptr) bound |= owner.index.bit;
        if (!places_.is_on_host(owner.index.count)) unchecked_.push_back(owner.index);
      }
      build_loops(nest.summed, bound);
    });
    widths_.clear();
  }

  // Copies what those values need and is not there yet.
  void need(const Values& values) {
    const auto step_at = [&](Value value) {
      if (unloaded_.erase(value) != 0) bind(value, e.load(tables_.at(value).tensor, place_in_table(value)));
      return !nest_->saved.contains(value) && pending_.contains(places_.defs.definition(value)) ? Step::Follow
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
    e.position = op.position;
    if (widths_.empty() || !(op.is<ir::Load>() || op.is<ir::Dot>())) return Copier::copy(op);
    if (op.is<ir::Load>()) return bind(op.result(), e.load(op.access()->tensor, retiled(op)));
    const ir::DotOp dot(op);
    bind(op.result(),
         e.add((*this)[dot.accumulator()], e.dot((*this)[dot.a()], (*this)[dot.b()], op.as<ir::Dot>()->tf32)));
  }

  Place retiled(const Op& access) {
    Place place = place_of(access);
    for (std::size_t i = 0; i < place.axes.size(); ++i) {
      const Op* start = places_.defs.defined_by(ir::AccessOp(access).index(access.access()->subscripts[i]), Mul);
      if (start == nullptr || !widths_.contains(start->lhs())) continue;
      place.shape[place.axes[i].tile_axis] = widths_.at(start->lhs());
      place.axes[i].index = e.apply(Mul, (*this)[start->lhs()], widths_.at(start->lhs()));
    }
    return place;
  }

  // Whatever depends only on the indices that are `bound` stays outside the loops that are left.
  void hoist(IndexSet bound) {
    const IndexSet of_parallel = (IndexSet{1} << parallel_->operands.size()) - 1;
    Values ready;
    for (const Op* op : nest_->slice) {
      const auto is_ready = [&](Value value) {
        if (nest_->saved.contains(value)) return (of_parallel & ~bound) == 0;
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
    Value first = e.integer(0);
    std::erase_if(unchecked_, [&](const Index& owner) {
      if ((places_.indices_in(owner.count) & ~bound) != index.bit || places_.is_data(owner.count)) return false;
      const std::optional<Value> least = first_index_above(*this, places_, owner.count, index, (*this)[owner.value]);
      if (least) first = e.apply(Max, {*least, first});
      return least.has_value();
    });
    return first;
  }

  void build_loops(std::span<const Index> summed, IndexSet bound) {
    if (summed.empty()) return build_guards(guards_of(places_, *nest_->updates[0]));
    hoist(bound);
    const Index& index = summed[0];
    need({index.count});
    Value first = first_trip(index, bound);
    Value end = new_count(index);
    for (const Owner& owner : nest_->owners) {
      if (owner.division == nullptr || owner.index.value != index.value) continue;
      const Value start = e.apply(Mul, {(*this)[owner.division->result()], (*this)[owner.division->rhs()]});
      first = e.apply(Max, {start, first});
      end = e.apply(Min, {e.apply(Add, {start, (*this)[owner.division->rhs()]}), end});
    }
    // Loops over plain ranges become one, which can be pipelined and split.
    const auto is_plain = [&](const Index& one) {
      const auto is_it = [&](const Owner& owner) { return owner.index.value == one.value; };
      return places_.is_on_host(one.count) && unchecked_.empty() && std::ranges::none_of(nest_->owners, is_it);
    };
    const std::size_t joined =
        e.is_all(first, 0) && is_plain(index) ? std::ranges::find_if_not(summed, is_plain) - summed.begin() : 1;
    for (const Index& inner : summed.subspan(1, joined - 1)) end = e.apply(Mul, {end, new_count(inner)});
    e.loop(e.is_all(first, 0) ? end : e.apply(Max, e.apply(Sub, {end, first}), 0), {}, [&](Value trip, const Values&) {
      for (std::size_t i = joined; i-- > 1;) {
        bind(summed[i].value, e.apply(Mod, {trip, new_count(summed[i])}));
        trip = e.apply(Div, {trip, new_count(summed[i])});
      }
      bind(index.value, e.apply(Add, {first, trip}));
      build_loops(summed.subspan(joined),
                  bound | set_of({summed.begin(), summed.begin() + static_cast<std::ptrdiff_t>(joined)}));
      return Values();
    });
  }

  void build_guards(std::span<const std::pair<Value, bool>> guards) {
    const auto under = [&](Value condition, bool side, std::span<const std::pair<Value, bool>> rest) {
      e.branch(condition, [&](bool is_taken) {
        if (is_taken == side) build_guards(rest);
        return Values();
      });
    };
    if (!unchecked_.empty()) {
      const Index owner = unchecked_.back();
      unchecked_.pop_back();
      need({owner.count});
      under(e.apply(Lt, {(*this)[owner.value], (*this)[owner.count]}), true, guards);
    } else if (!guards.empty()) {
      need({guards[0].first});
      under((*this)[guards[0].first], guards[0].second, guards.subspan(1));
    } else {
      for (const Op* update : nest_->updates) need(update->operands);
      for (const Op* update : nest_->updates) build_update(*update);
    }
  }

  // On a product's operand if it can, so that the loop still accumulates in place.
  Value masked(Value value, Value mask, int axis) {
    const Op* product = e.made_by<ir::Dot>(value);
    if (product == nullptr) return e.is_all(value, 0) ? value : e.masked(value, mask);
    Values operands = product->operands;
    Value& side = operands[axis == e.type_of(value).rank() - 1 ? 1 : 0];
    side = e.masked(side, mask);
    operands[2] = masked(operands[2], mask, axis);
    return e.make(product->kind, operands, e.type_of(value));
  }

  // A span's limit that moves with the loops becomes a mask, so that the place stays where it is.
  void build_update(const Op& update) {
    e.position = update.position;
    const int tensor = update.access()->tensor;
    Place place = retiled(update);
    Value value = (*this)[ir::AccessOp(update).value()];
    for (std::size_t i = 0; i < place.axes.size(); ++i) {
      Place::Axis& axis = place.axes[i];
      if (axis.kind != Kind::Span || e.depth_of(axis.limit) <= std::max<std::size_t>(e.depth_of(axis.index), 1))
        continue;
      const Value count = e.apply(Max, e.apply(Sub, {axis.limit, axis.index}), 0);
      value = masked(value, e.positions_below(place.shape, axis.tile_axis, count), axis.tile_axis);
      axis.limit = e.kernel.tensors[tensor].extents[i];
    }
    e.update(tensor, place, value);
  }

  const Derivation& derivation_;
  Places places_;
  std::set<const Op*> moved_;
  const Op* parallel_ = nullptr;
  std::map<Value, Table> tables_;  // of that `parallel`

  const Nest* nest_ = nullptr;
  std::map<Value, int> widths_;   // of the indices that it retiles
  std::set<const Op*> pending_;   // of its slice
  std::set<Value> unloaded_;      // of what it takes from tables
  std::vector<Index> unchecked_;  // owners that may be past the count of their old loop
};

}  // namespace

void interchange_loops(Derivation& derivation) { derivation.replace(Interchanger(derivation).run()); }

}  // namespace kiln::gradient
