// Gives each update its final form. One that is the first to reach its elements is a store, one that an iteration owns
// is a load and a store, and only a scatter stays atomic. Sums are cleared unless a store covers them, and lie in the
// parameter itself unless they would be rounded twice there.
//
// Updates that are still shared go to partial sums. The iterations that share them are dealt out to a few groups, each
// with a copy of its own, and a later `parallel` adds up the copies in order:
//
//     parallel r { dw[:] += v(r) }     =>     parallel g { for r in g, g + G, ... { P[g, :] += v(r) } }
//                                             parallel c { dw[c] = sum(P[:, c]) }

#include <utility>

#include "compiler/gradient/analysis/sharing.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

// Enough to fill a GPU. It is the same on every device, so that the order of the sums depends only on the sizes.
constexpr std::int64_t kGroups = 512;
// The copies may have this many elements more than the inputs.
constexpr std::int64_t kElementsAlwaysAllowed = 1 << 24;
constexpr int kCopiesInTile = 128;
constexpr int kNarrowTile = 32;

// An update, or the sum of the copies that stands for the shared updates of one `parallel`.
struct Write {
  const Op* update = nullptr;
  const Op* parallel = nullptr;
  bool is_store = false;
};

struct Target {
  std::vector<Write> writes;
  int tensor = 0;
  bool is_cleared = true;
};

class Lowerer : public Copier {
 public:
  explicit Lowerer(Derivation& derivation) : Copier(derivation.kernel), derivation_(derivation), places_(old) {
    for (const Op* parallel : ir::parallels_of(old)) {
      sharing_.merge(sharing_in(derivation, places_, *parallel));
      std::set<int> shared;
      for (const Op* update : derivation.updates_in(*parallel)) {
        if (sharing_.at(update) == Sharing::Shared) shared.insert(update->access()->tensor);
        if (sharing_.at(update) != Sharing::Shared)
          targets_[update->access()->tensor].writes.push_back({update, parallel});
      }
      for (const int tensor : shared) targets_[tensor].writes.push_back({nullptr, parallel});
    }
    for (const Sums& sums : derivation.sums) plan(sums, targets_[sums.tensor]);
  }

  ir::Kernel lower() {
    for (const auto& [sums, target] : targets_) {
      if (target.is_cleared) clear(target.tensor);
    }
    for (const Op& op : old.body.ops) {
      if (op.results.empty()) copy(op);
    }
    for (const Sums& sums : std::exchange(derivation_.sums, partial_sums_)) {
      if (sums.result && targets_.at(sums.tensor).tensor == sums.tensor)
        e.for_each_tile(*sums.result,
                        [&](const Place& place) { e.store(*sums.result, place, e.load(sums.tensor, place)); });
    }
    return finish();
  }

  void copy(const Op& op) override {
    e.position = op.position;
    if (op.is<ir::Parallel>()) return copy_parallel(op);
    if (op.access() != nullptr && group_ && derivation_.private_tensors.contains(op.access()->tensor))
      return copy_in_row(op);
    if (!sharing_.contains(&op)) return Copier::copy(op);
    const Value value = (*this)[ir::AccessOp(op).value()];
    if (sharing_.at(&op) != Sharing::Shared) return write(op.access()->tensor, &op, place_of(op), value);
    const Copies& copies = copies_.at({op.access()->tensor, places_.shared_dimensions(op), copies_owner(op)});
    e.update(copies.tensor,
             place_of(op).in_row(e.flatten(pick(groups_, copies.dimensions), pick(counts_, copies.dimensions))), value);
  }

 private:
  struct Copies {
    int tensor = 0;
    IndexSet dimensions = 0;
  };

  void plan(const Sums& sums, Target& target) const {
    std::vector<const Op*> reads = places_.accesses_of(sums.tensor);
    std::erase_if(reads, [](const Op* access) { return access->results.empty(); });
    std::vector<Write>& writes = target.writes;
    for (std::size_t i = 0; i < writes.size(); ++i) {
      const Op* update = writes[i].update;
      const auto may_come_first = [&](const Write& other) {
        if (&other == &writes[i] ||
            (&other > &writes[i] && (other.parallel != writes[i].parallel || other.update == nullptr)))
          return false;
        return update == nullptr || other.update == nullptr || !places_.are_disjoint(*update, *other.update);
      };
      writes[i].is_store =
          (update == nullptr || (sharing_.at(update) == Sharing::Owned && places_.is_injective(*update))) &&
          std::ranges::none_of(writes, may_come_first);
    }
    if (!writes.empty() && writes[0].is_store &&
        (writes[0].update == nullptr || places_.coverage().covers(*writes[0].update)))
      target.is_cleared =
          !reads.empty() && !places_.comes_before(*writes[0].parallel, places_.parallel_around(*reads[0]));
    const bool is_in_place = sums.result && reads.empty() &&
                             (old.tensors[*sums.result].dtype == old.tensors[sums.tensor].dtype ||
                              std::ranges::all_of(writes, &Write::is_store));
    target.tensor = is_in_place ? *sums.result : sums.tensor;
  }

  void clear(int tensor) {
    e.for_each_tile(tensor, [&](const Place& place) { e.store(tensor, place, e.number(DType::F32, 0)); });
  }

  // `update` is null for the sum of the copies.
  void write(int sums, const Op* update, const Place& place, Value value) {
    const Target& target = targets_.at(sums);
    const auto is_it = [&](const Write& one) { return one.update == update && one.parallel == parallel_; };
    if (update != nullptr && sharing_.at(update) == Sharing::Scattered) return e.update(target.tensor, place, value);
    const bool is_store = std::ranges::find_if(target.writes, is_it)->is_store;
    e.store(target.tensor, place, is_store ? value : e.apply(Add, {e.load(target.tensor, place), value}));
  }

  // ---- Partial sums ----

  static Values pick(const Values& values, IndexSet dimensions) {
    Values picked;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if ((dimensions >> i & 1) != 0) picked.push_back(values[i]);
    }
    return picked;
  }

  // The first update with the same owners: those two may use the same copies.
  std::size_t copies_owner(const Op& update) const {
    const auto is_like = [&](const Op* other) {
      return other->access()->tensor == update.access()->tensor && places_.have_same_owners(*other, update) &&
             places_.have_same_owners(update, *other);
    };
    return std::ranges::find_if(shared_, is_like) - shared_.begin();
  }

  Value elements_of(int tensor) { return e.product(e.kernel.tensors[tensor].extents); }

  // Of the new `parallel`. A scan or a reduction with `across` cannot stand in a loop, so there each group is one
  // iteration.
  Values count_groups(IndexSet grouped) {
    Values counts = all(parallel_->operands);
    if (has_chain(*parallel_)) return counts;
    Value allowed = e.integer(kElementsAlwaysAllowed);
    Value one_copy = e.integer(1);
    for (int i = 0; i < std::ssize(old.tensors); ++i) {
      if (old.tensors[i].parameter && old.tensors[i].access == Access::In)
        allowed = e.apply(Add, {allowed, elements_of(i)});
    }
    for (const Op* update : shared_) one_copy = e.apply(Add, {one_copy, elements_of(update->access()->tensor)});
    Value room = e.apply(CeilDiv, {e.integer(kGroups), e.product(pick(counts, ~grouped))});
    const Value most_copies = e.apply(Div, {allowed, one_copy});
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const IndexSet own = IndexSet{1} << i;
      if ((grouped & own) == 0) continue;
      Value most = room;
      for (const Op* update : shared_) {
        const IndexSet shared = places_.shared_dimensions(*update);
        if ((shared & own) != 0)
          most = e.apply(Min, {most, e.apply(Div, {most_copies, e.product(pick(counts, shared & (own - 1)))})});
      }
      counts[i] = e.apply(Min, {counts[i], e.apply(Max, most, 1)});
      room = e.apply(CeilDiv, {room, counts[i]});
    }
    return counts;
  }

  // Scratch that was an iteration's own is now a group's.
  void copy_in_row(const Op& access) {
    const int tensor = access.access()->tensor;
    e.kernel.tensors[tensor].extents[0] = e.product(counts_);
    Place place = place_of(access);
    place.axes[0].index = *group_;
    if (access.is<ir::Load>()) return bind(access.result(), e.load(tensor, place));
    const Value value = (*this)[ir::AccessOp(access).value()];
    return access.is<ir::Store>() ? e.store(tensor, place, value) : e.update(tensor, place, value);
  }

  void run_group(Values indices, std::size_t dimension) {
    if (dimension == indices.size()) {
      copy_region(parallel_->body(), indices);
      return;
    }
    const Value count = (*this)[parallel_->operands[dimension]];
    if (counts_[dimension] == count) return run_group(indices, dimension + 1);
    const Value trips = e.apply(CeilDiv, {e.apply(Sub, {count, groups_[dimension]}), counts_[dimension]});
    e.loop(trips, {}, [&](Value trip, const Values&) {
      indices[dimension] = e.apply(Add, {e.apply(Mul, {trip, counts_[dimension]}), groups_[dimension]});
      run_group(indices, dimension + 1);
      return Values();
    });
  }

  // `together` of them in each trip.
  Value sum_of_copies(int sums, const Place& place, int together) {
    Values total = {e.zeros({old.tensors[sums].dtype, place.in_rows({}, together, {}).shape})};
    for (const auto& entry : copies_) {
      if (std::get<0>(entry.first) != sums) continue;
      const int copies = entry.second.tensor;
      const Value count = e.kernel.tensors[copies].extents[0];
      total = e.loop(e.apply(CeilDiv, count, together), total, [&](Value trip, const Values& sum) {
        const Value some = e.load(copies, place.in_rows(e.apply(Mul, trip, together), together, count));
        return Values{e.apply(Add, {sum[0], some})};
      });
    }
    return e.sum(total[0], 0);
  }

  // Tensors of one shape share a launch.
  void add_up_copies(const std::set<int>& tensors) {
    std::map<Values, std::vector<int>> by_extents;
    for (const int sums : tensors) by_extents[e.kernel.tensors[sums].extents].push_back(sums);
    for (const auto& entry : by_extents) {
      // A vector has too few elements to fill a GPU, so its tiles are narrow and reach across the copies.
      const bool is_vector = entry.first.size() <= 1;
      const int together = is_vector ? kCopiesInTile : 1;
      const auto add_up = [&](const Place& place) {
        for (const int sums : entry.second) write(sums, nullptr, place, sum_of_copies(sums, place, together));
      };
      e.for_each_tile(entry.second[0], add_up, is_vector ? kNarrowTile : Emitter::kTileElements);
    }
  }

  void copy_parallel(const Op& parallel) {
    parallel_ = &parallel;
    shared_ = derivation_.updates_in(parallel);
    std::erase_if(shared_, [&](const Op* update) { return sharing_.at(update) != Sharing::Shared; });
    if (shared_.empty()) return Copier::copy(parallel);

    IndexSet grouped = 0;
    for (const Op* update : shared_) grouped |= places_.shared_dimensions(*update);
    counts_ = count_groups(grouped);
    std::set<int> tensors;
    for (const Op* update : shared_) {
      const int sums = *tensors.insert(update->access()->tensor).first;
      const IndexSet dimensions = places_.shared_dimensions(*update);
      const auto [entry, is_new] =
          copies_.try_emplace({sums, dimensions, copies_owner(*update)}, Copies{0, dimensions});
      if (!is_new) continue;
      Values extents = e.kernel.tensors[sums].extents;
      if (std::ssize(extents) == kMaxTensorRank)
        throw NotDifferentiable(
            update->position,
            "iterations share this tensor, so its gradient needs one more axis than a tensor may have");
      extents.insert(extents.begin(), e.product(pick(counts_, dimensions)));
      entry->second.tensor = e.add_scratch("partial", old.tensors[sums].dtype, extents);
      partial_sums_.push_back({.tensor = entry->second.tensor, .is_partial = true});
    }
    e.parallel(counts_, [&](const Values& groups) {
      groups_ = groups;
      group_ = e.flatten(groups, counts_);
      run_group(groups, 0);
    });
    add_up_copies(tensors);
    group_.reset();
    copies_.clear();
  }

  Derivation& derivation_;
  Places places_;
  std::map<const Op*, Sharing> sharing_;
  std::map<int, Target> targets_;  // by tensor of sums
  std::vector<Sums> partial_sums_;

  const Op* parallel_ = nullptr;
  std::vector<const Op*> shared_;  // its updates that go to partial sums
  Values counts_;                  // of groups, along each dimension
  Values groups_;
  std::optional<Value> group_;  // their number
  std::map<std::tuple<int, IndexSet, std::size_t>, Copies> copies_;
};

}  // namespace

void lower_updates(Derivation& derivation) { derivation.replace(Lowerer(derivation).lower()); }

}  // namespace kiln::gradient
